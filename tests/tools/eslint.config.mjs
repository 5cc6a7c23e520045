import { createRequire } from "node:module";

// tests/install puts the packages under target/tools, where an import would not look.
const require = createRequire(new URL("../../target/tools/", import.meta.url));
const js = require("@eslint/js");
const globals = require("globals");

const parsesHtml = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "Names and tags must stay text: build nodes with dom.js.",
}));

export default [
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { ignores: ["src/web/**"], languageOptions: { globals: globals.node } },
  { files: ["src/web/**", "tests/suite/page/**"], languageOptions: { globals: globals.browser } },
  {
    files: ["src/web/**"],
    languageOptions: { globals: { uPlot: "readonly" } },
    rules: { "no-restricted-properties": ["error", ...parsesHtml] },
  },
];
