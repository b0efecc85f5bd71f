const js = require("./.build/tools/node/node_modules/@eslint/js");

const globals = Object.fromEntries(["Blob", "Buffer", "FormData", "URL", "__filename", "console", "fetch", "performance", "process", "setImmediate", "setTimeout"].map((name) => [name, "readonly"]));

module.exports = [{ ...js.configs.recommended, files: ["**/*.cjs"], languageOptions: { sourceType: "commonjs", globals } }];
