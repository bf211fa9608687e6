// Builds the viewer into compdbg/ui/static and the JupyterLab extension into compdbg/labextension.
// With --tests it builds only the tests, and with --static only the viewer.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import process from "node:process";
import * as esbuild from "esbuild";

process.chdir(import.meta.dirname);
const STATIC = "../compdbg/ui/static";
const common = { bundle: true, minify: true, target: "es2022", legalComments: "none", metafile: true };

/** Lets `import text from "x?text"` bundle x by itself, for styles and for the worker's source. */
const asText = {
  name: "as-text",
  setup(build) {
    build.onResolve({ filter: /\?text$/ }, (args) => ({
      path: path.relative(".", path.resolve(args.resolveDir, args.path.replace(/\?text$/, ""))),
      namespace: "text",
    }));
    build.onLoad({ filter: /./, namespace: "text" }, async (args) => {
      const result = await esbuild.build({ ...common, entryPoints: [`./${args.path}`], write: false });
      return { contents: result.outputFiles[0].text, loader: "text" };
    });
  },
};

async function buildViewer() {
  const entries = [
    ["src/hosts/loader.ts", "loader.js", "esm"],
    ["src/hosts/widget.ts", "widget.js", "esm"],
    ["src/hosts/page.ts", "page.js", "iife"],
    ["src/graph/worker.ts", "graphviz.js", "iife"],
  ];
  const results = await Promise.all(
    entries.map(([entry, name, format]) =>
      esbuild.build({ ...common, entryPoints: [entry], outfile: `${STATIC}/${name}`, format, plugins: [asText] }),
    ),
  );
  return results.flatMap((result) => Object.keys(result.metafile.inputs));
}

async function buildLabExtension() {
  const stage = "build/lab";
  fs.rmSync(stage, { recursive: true, force: true });
  const result = await esbuild.build({
    ...common,
    entryPoints: { index: "src/hosts/lab/plugin.ts" },
    outdir: stage,
    format: "esm",
    splitting: true,
    external: ["@jupyterlab/*", "@lumino/*"],
    plugins: [asText],
  });
  const imports = Object.values(result.metafile.outputs).flatMap((output) => output.imports);
  const { name, version, description } = JSON.parse(fs.readFileSync("package.json", "utf8"));
  // The builder would ask for the JupyterLab that it was released with, though any 4.x serves.
  const sharedPackages = Object.fromEntries(
    imports.filter((each) => each.external).map((each) => [each.path, { requiredVersion: "*" }]),
  );
  const jupyterlab = { extension: true, outputDir: "../../../compdbg/labextension", sharedPackages };
  const manifest = { name, version, description, main: "index.js", jupyterlab };
  fs.writeFileSync(`${stage}/package.json`, JSON.stringify(manifest, null, 2));
  const builder = "node_modules/@jupyter/builder/lib/build-labextension.js";
  const core = path.resolve("node_modules/@jupyterlab/core-meta/core.package.json");
  execFileSync(process.execPath, [builder, "--core-package-file", core, stage], { stdio: "pipe" });
  return Object.keys(result.metafile.inputs);
}

/** The licences of the packages that were bundled, which have to travel with them. */
function writeLicences(inputs) {
  const folders = new Set(inputs.map((input) => /^node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0]).filter(Boolean));
  const texts = [...folders].sort().map((folder) => {
    const { name, version, license } = JSON.parse(fs.readFileSync(`${folder}/package.json`, "utf8"));
    const file = fs.readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
    return `${name} ${version} (${license})\n\n${fs.readFileSync(`${folder}/${file}`, "utf8").trim()}\n`;
  });
  const notice = fs.readFileSync("graphviz-notice.txt", "utf8");
  fs.writeFileSync(`${STATIC}/licenses.txt`, [notice, ...texts].join(`\n${"-".repeat(80)}\n\n`));
}

if (process.argv.includes("--tests")) {
  fs.rmSync("build/test", { recursive: true, force: true });
  await esbuild.build({
    entryPoints: ["test/*.ts"],
    outdir: "build/test",
    bundle: true,
    platform: "node",
    format: "esm",
  });
} else if (process.argv.includes("--static")) {
  await buildViewer();
} else {
  writeLicences([...(await buildViewer()), ...(await buildLabExtension())]);
  fs.copyFileSync(`${STATIC}/licenses.txt`, "../compdbg/labextension/licenses.txt");
}
