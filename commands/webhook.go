package commands

import (
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/webhook"
)

func webhookFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("webhook", "post markers to `[NAME=]URL`"),
		stringFlag("webhook-secret", "sign webhooks with this base64 `SECRET`; better set as a variable"),
		durationFlag("webhook-timeout", 10*time.Second, "how long a webhook may take to answer"),
	}
}

func openWebhooks(s *session, _ *pgxpool.Pool) (targets []notify.Target, _ error) {
	for _, address := range addresses(s.flags, "webhook") {
		target, err := webhook.New(webhook.Config{
			URL: address.url, Name: address.name,
			Secret: s.flags.String("webhook-secret"), Timeout: s.flags.Duration("webhook-timeout"),
		})
		if err != nil {
			return nil, usagef("--webhook: %w", err)
		}
		targets = append(targets, target)
	}
	return targets, nil
}
