package sequences

import (
	"slices"
	"strings"
)

func each[T, U any](list []T, convert func(T) U) []U {
	converted := make([]U, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

func where[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

func without[T comparable](list []T, unwanted T) []T {
	return where(list, func(item T) bool { return item != unwanted })
}

func commas[T any](list []T, text func(T) string) string { return strings.Join(each(list, text), ", ") }

func script[T any](list []T, sql func(T) string) string { return strings.Join(each(list, sql), "") }

func longest(lists [][]string) int {
	return slices.Max(each(lists, func(list []string) int { return len(list) }))
}

func pick[T any](g *generator, list []T) T { return list[g.IntN(len(list))] }

func oneOf[T any](g *generator, choices ...T) T { return pick(g, choices) }
