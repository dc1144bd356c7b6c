// Follows one shape with Electric's own client, as an application would. Each
// time that its view changes it prints a line of JSON, until its input closes.
//
// Usage: node follow.js URL TABLE [WHERE], with the secret in ELECTRIC_SECRET.
import { FetchError, Shape, ShapeStream, type Row } from "@electric-sql/client";

/** What the application sees: the rows, and the status that ended the stream. */
interface View {
  handle: string | undefined;
  rows: Row[];
  status: number | undefined;
}

function print(view: View): void {
  console.log(JSON.stringify(view));
}

const [url, table, where] = process.argv.slice(2);
if (url === undefined || table === undefined) {
  throw new Error("usage: follow.js URL TABLE [WHERE]");
}

const stream = new ShapeStream({
  url: `${url}/v1/shape`,
  params: { table, where, secret: process.env.ELECTRIC_SECRET },
  onError(error: Error): void {
    if (!(error instanceof FetchError)) {
      console.error(error);
      process.exit(1);
    }
  },
});
const shape = new Shape(stream);
shape.subscribe(({ rows }) => {
  print({ handle: shape.handle, rows, status: shape.error ? shape.error.status : undefined });
});

process.stdin.on("end", () => process.exit(0)).resume();
