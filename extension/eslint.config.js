import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["build/"] },
  js.configs.recommended,
  ...typescript.configs.strict,
  {
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-new-func": "error",
      "no-restricted-syntax": [
        "error",
        {
          selector: "JSXAttribute[name.name='dangerouslySetInnerHTML'], MemberExpression[property.name='innerHTML']",
          message: "Text from a recording must stay text.",
        },
      ],
    },
  },
];
