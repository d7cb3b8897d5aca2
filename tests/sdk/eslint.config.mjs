import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "fuzz/", "**/node_modules/"] },
  js.configs.recommended,
  { files: ["tests/**/*.mjs"], languageOptions: { globals: globals.node } },
  { files: ["web/assets/**/*.js"], languageOptions: { globals: globals.browser } },
];
