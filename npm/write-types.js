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
const MODES = ["default", "acceptEdits", "auto", "plan", "dontAsk", "bypassPermissions"];

// Says more than the schema does, where that has only prose or leaves a constant out.
function sharpened(key, schema) {
  if (["id", "input", "data", "settings"].includes(key) && isAny(schema)) return { ...schema, tsType: "unknown" };
  if (key === "input_schema") return { ...schema, tsType: '{ type: "object"; [key: string]: unknown }' };
  if (key === "mode" && [schema.type].flat().includes("string")) {
    return { ...schema, tsType: MODES.map((mode) => `"${mode}"`).join(" | ") };
  }
  if (key === "source" && schema.properties?.media_type) {
    return { tsType: '{ type: "base64"; media_type: `image/${"png" | "jpeg" | "gif" | "webp"}`; data: string }' };
  }
  return schema;
}

const options = { additionalProperties: false, bannerComment: "" };
const types = Object.entries({ Requests: "client", Events: "server" }).map(([name, sender]) =>
  compile(JSON.parse(JSON.stringify(sentBy(sender), sharpened)), name, options),
);
writeFileSync(new URL("src/protocol.ts", import.meta.url), (await Promise.all(types)).join("\n"));
