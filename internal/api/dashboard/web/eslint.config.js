import js from "@eslint/js";
import typescript from "typescript-eslint";

const asMarkup = "/^(dangerouslySetInnerHTML|innerHTML|outerHTML|insertAdjacentHTML|srcdoc)$/";

export default typescript.config(js.configs.recommended, typescript.configs.recommendedTypeChecked, {
  languageOptions: { parserOptions: { projectService: true } },
  rules: {
    "no-restricted-syntax": ["error", { selector: `:matches(Identifier, JSXIdentifier)[name=${asMarkup}]`, message: "Show text as text." }],
  },
});
