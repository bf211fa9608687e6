/** What panels can ask of JupyterLab: a tab of their own, and a way to a line of a cell or file. */

import type { JupyterFrontEnd } from "@jupyterlab/application";
import { MainAreaWidget } from "@jupyterlab/apputils";
import type { CodeEditor } from "@jupyterlab/codeeditor";
import { PageConfig, PathExt } from "@jupyterlab/coreutils";
import type { IDocumentManager } from "@jupyterlab/docmanager";
import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { bugIcon } from "@jupyterlab/ui-components";
import type { Rewrite, Source } from "../../model/types";
import { cellNumber, lines } from "../../model/words";
import type { Shell } from "../shared";
import { Holder } from "./holder";
import { cellWith, edit, type Editable, readsAs } from "./rewriting";

const MAX_DEPTH = 4;

/** Where a recorded line now is in a text that may have been edited: the nearest one that reads the same, or -1. */
function locate(text: string, source: Source, recorded: string | undefined): number {
  const wanted = (source.text ?? lines(recorded ?? "")[source.line - 1])?.trim();
  const found = lines(text).flatMap((line, index) => (line.trim() === wanted ? [index] : []));
  return found.sort((a, b) => Math.abs(a - source.line + 1) - Math.abs(b - source.line + 1))[0] ?? -1;
}

function reveal(editor: CodeEditor.IEditor | null | undefined, line: number): void {
  const end = { line, column: editor?.getLine(line)?.length ?? 0 };
  editor?.setSelection({ start: { line, column: 0 }, end });
  editor?.focus();
  editor?.revealPosition(end);
}

export function createShell(
  app: JupyterFrontEnd,
  documents: IDocumentManager,
  notebooks: INotebookTracker | null,
): Shell {
  const homes = new WeakMap<Element, NotebookPanel>();
  const homeOf = (from: Element) =>
    notebooks?.find((panel) => panel.node.contains(from)) ?? homes.get(from.closest(".jp-MainAreaWidget") ?? from);

  /** A cell's number changes when it is run again, so its text counts for more. */
  async function openCell(source: Source, recorded: string | undefined, count: number, from: Element) {
    const home = homeOf(from);
    const candidates = (home && !home.isDisposed ? [home] : (notebooks?.filter(() => true) ?? [])).flatMap((panel) =>
      panel.content.widgets.flatMap((cell, index) => {
        const text = cell.model.sharedModel.getSource();
        const line = cell.model.type === "code" ? locate(text, source, recorded) : -1;
        const whole = recorded !== undefined && text.includes(recorded.trim());
        const numbered = (cell.model as { executionCount?: number }).executionCount === count;
        const score = 2 * Number(whole) + Number(numbered);
        return line >= 0 && (home || whole) ? [{ panel, cell, index, line, score }] : [];
      }),
    );
    const [best] = candidates.sort((a, b) => b.score - a.score);
    if (!best) return false;
    const notebook = best.panel.content;
    app.shell.activateById(best.panel.id);
    notebook.activeCellIndex = best.index;
    best.cell.inputHidden = false;
    await notebook.scrollToItem(best.index, "smart").catch(() => undefined);
    await best.cell.ready;
    notebook.mode = "edit";
    reveal(best.cell.editor, best.line);
    return true;
  }

  /** The server knows only paths under its root, and a bundle may come from elsewhere, so the path's ends are tried. */
  async function findFile(file: string, from: Element, fits: (text: string) => boolean, toEdit = false) {
    const parts = file.split(/[/\\]/).filter(Boolean);
    const rootName = PageConfig.getOption("serverRoot").split(/[/\\]/).filter(Boolean).at(-1);
    const current = homeOf(from) ?? app.shell.currentWidget;
    const folder = PathExt.dirname((current && documents.contextForWidget(current)?.path) ?? "");
    const ends = parts.map((_, start) => parts.slice(start).join("/"));
    const underRoot = ends.filter((_, start) => start > 0 && parts[start - 1] === rootName);
    const near = ends.slice(-MAX_DEPTH).flatMap((end) => [PathExt.join(folder, end), end]);
    for (const path of new Set([...underRoot, ...near])) {
      const found = await app.serviceManager.contents
        .get(path, { type: "file", format: "text", content: true })
        .catch(() => undefined);
      if (!found || !fits(String(found.content))) continue;
      // An edit that cannot be saved would leave half of a fix in the other files.
      if (toEdit && !found.writable) return undefined;
      const widget = documents.openOrReveal(path, "Editor");
      if (!widget) continue;
      await widget.revealed;
      return (widget.content as { editor?: CodeEditor.IEditor }).editor;
    }
    return undefined;
  }

  async function openFile(source: Source, recorded: string | undefined, from: Element) {
    const editor = await findFile(source.file, from, (text) => locate(text, source, recorded) >= 0);
    if (editor) reveal(editor, Math.max(0, locate(editor.model.sharedModel.getSource(), source, recorded)));
    return editor !== undefined;
  }

  async function targetOf({ file, old }: Rewrite, from: Element): Promise<Editable | undefined> {
    const count = cellNumber(file);
    if (count !== undefined) return cellWith(homeOf(from), old, count);
    const model = (await findFile(file, from, (text) => readsAs(text, old), true))?.model.sharedModel;
    return model && readsAs(model.getSource(), old) ? model : undefined;
  }

  return {
    openSource(source, recorded, from) {
      const count = cellNumber(source.file);
      return count === undefined ? openFile(source, recorded, from) : openCell(source, recorded, count, from);
    },
    async rewrite(rewrites, from) {
      const targets = await Promise.all(rewrites.map((each) => targetOf(each, from)));
      // Two runs of one cell have a rewrite each, and the second would undo the first.
      const changed = rewrites.filter((_, at) => !targets[at] || targets.indexOf(targets[at]) < at);
      if (!changed.length) rewrites.forEach((each, at) => edit(targets[at] as Editable, each.new));
      return changed;
    },
    cells(from) {
      const cells = (homeOf(from)?.content.widgets ?? []).filter(({ model }) => model.type === "code");
      return cells.map(({ model }) => [model.sharedModel.getSource(), model.sharedModel.getId()]);
    },
    // An idle kernel ignores the signal, and a panel's work runs beside the cells.
    onInterrupt(from, listener) {
      const heard = (_: unknown, { id }: { id: string }) => {
        if (id.includes(":interrupt") && homeOf(from) === notebooks?.currentWidget) listener();
      };
      app.commands.commandExecuted.connect(heard);
      return () => void app.commands.commandExecuted.disconnect(heard);
    },
    // Notebook 7 has room for only one thing in its main area.
    openTab: !("mode" in app.shell)
      ? undefined
      : (mount, title, from) => {
          const content = new Holder();
          const tab = new MainAreaWidget({ content });
          const home = homeOf(from);
          tab.toolbar.hide();
          Object.assign(tab.title, { label: title, icon: bugIcon, closable: true });
          if (home) homes.set(tab.node, home);
          content.hold(mount, true);
          app.shell.add(tab, "main", { mode: "tab-after", ref: home?.id });
        },
  };
}
