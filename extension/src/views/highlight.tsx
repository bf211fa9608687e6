/** Highlights code a line at a time, so that a long listing costs only what is in view. */

import { refractor } from "refractor/core";
import cpp from "refractor/cpp";
import julia from "refractor/julia";
import llvm from "refractor/llvm";
import python from "refractor/python";

const LONGEST = 2000;

for (const syntax of [cpp, julia, llvm, python]) refractor.register(syntax);
refractor.alias("llvm", "mlir");
refractor.languages.bytecode = { string: /'[^']*'/, keyword: /\b[A-Z][A-Z_]{2,}\b/, comment: /^[\s\d>]+/ };
refractor.languages.docstring = { string: /.+/ };

type Tree = ReturnType<typeof refractor.highlight>["children"];

function render(tree: Tree): preact.ComponentChildren {
  return tree.map((part, index) => {
    if (part.type !== "element") return "value" in part ? part.value : null;
    const [, kind] = part.properties.className as string[];
    return (
      <span key={index} class={`cd-token-${kind}`}>
        {render(part.children)}
      </span>
    );
  });
}

export function Highlighted({ text, language }: { text: string; language: string }) {
  const known = refractor.registered(language) && text.length < LONGEST;
  return <>{known ? render(refractor.highlight(text, language).children) : text}</>;
}

export function languageOf(file: string): string {
  return file.endsWith(".jl") ? "julia" : file.endsWith(".mlir") ? "mlir" : "python";
}

/** The language of each line. Generated Python holds its C++ and Triton kernels in long strings. */
export function lineLanguages(lines: string[], language: string): string[] {
  const languages = lines.map(() => language);
  for (let start = 0; language === "python" && start < lines.length; start++) {
    const quotes = lines[start]?.match(/'''|"""/g) ?? [];
    if (quotes.length % 2 === 0) continue;
    let end = start + 1;
    while (end < lines.length && !lines[end]?.includes(quotes.at(-1) as string)) end++;
    const body = lines.slice(start + 1, end).join("\n");
    const inner = /#include|extern "C"/.test(body) ? "cpp" : /^\s*(def|import) /m.test(body) ? "python" : "docstring";
    languages.fill(inner, start + 1, end);
    start = end;
  }
  return languages;
}

export function CodeBlock({ text, language }: { text: string; language: string }) {
  const lines = text.replace(/\n$/, "").split("\n");
  const change = (line: string) =>
    /^(\+\+\+|---|@@)/.test(line) ? "cd-muted" : line[0] === "+" ? "cd-added" : line[0] === "-" ? "cd-removed" : "";
  return (
    <pre class="cd-block" tabIndex={0}>
      {lines.map((line, index) => (
        <div key={index} class={language === "diff" ? change(line) : undefined}>
          <Highlighted text={line || " "} language={language} />
        </div>
      ))}
    </pre>
  );
}
