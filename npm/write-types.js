// Writes src/protocol.ts from the schema of the toolcell that TOOLCELL_BINARY names.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";

import { compile } from "json-schema-to-typescript";

const { methods } = JSON.parse(execFileSync(process.env.TOOLCELL_BINARY ?? "toolcell", ["schema"]));

const object = (fields) => ({
  type: "object",
  properties: Object.fromEntries(fields.map(({ name, schema }) => [name, schema])),
  required: fields.filter(({ required }) => required !== false).map(({ name }) => name),
});
// The schema lets these have any value. The generator would take a description alone for an object.
const isAny = (schema) => Object.keys(schema).every((key) => ["description", "default"].includes(key));
const sentBy = (sender) =>
  object(
    methods
      .filter((method) => method["x-sender"] === sender)
      .map(({ name, summary, params, result }) => ({
        name,
        schema: { description: summary, ...object([{ name: "params", schema: object(params) }, result ?? []].flat()) },
      })),
  );
const withUnknowns = (key, schema) => (["id", "input", "data", "settings"].includes(key) && isAny(schema) ? { ...schema, tsType: "unknown" } : schema);

const options = { additionalProperties: false, bannerComment: "" };
const types = Object.entries({ Requests: "client", Events: "server" }).map(([name, sender]) =>
  compile(JSON.parse(JSON.stringify(sentBy(sender), withUnknowns)), name, options),
);
writeFileSync(new URL("src/protocol.ts", import.meta.url), (await Promise.all(types)).join("\n"));
