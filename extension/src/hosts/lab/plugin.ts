/** The JupyterLab extension: opens `.compdbg` files, and gives panels tabs and links into cells and files. */

import { ILayoutRestorer, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { WidgetTracker } from "@jupyterlab/apputils";
import { IDocumentManager } from "@jupyterlab/docmanager";
import type { IDocumentWidget } from "@jupyterlab/docregistry";
import { INotebookTracker } from "@jupyterlab/notebook";
import { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { bugIcon } from "@jupyterlab/ui-components";
import { shared } from "../shared";
import { BundleFactory } from "./document";
import { panelRenderer } from "./output";
import { createShell } from "./shell";

const FILE_TYPE = "compdbg";
const FACTORY = "compdbg viewer";

const plugin: JupyterFrontEndPlugin<void> = {
  id: "compdbg:viewer",
  description: "Shows compdbg recordings.",
  autoStart: true,
  requires: [IDocumentManager, IRenderMimeRegistry],
  optional: [INotebookTracker, ILayoutRestorer],
  activate(
    app,
    documents: IDocumentManager,
    rendermime: IRenderMimeRegistry,
    notebooks: INotebookTracker | null,
    restorer: ILayoutRestorer | null,
  ) {
    shared.shell = createShell(app, documents, notebooks);
    rendermime.addFactory(panelRenderer);
    app.docRegistry.addFileType({
      name: FILE_TYPE,
      displayName: "compdbg recording",
      extensions: [".compdbg"],
      mimeTypes: ["application/vnd.compdbg+zip"],
      fileFormat: "base64",
      icon: bugIcon,
    });
    const factory = new BundleFactory({
      name: FACTORY,
      modelName: "base64",
      fileTypes: [FILE_TYPE],
      defaultFor: [FILE_TYPE],
      readOnly: true,
    });
    const tracker = new WidgetTracker<IDocumentWidget>({ namespace: "compdbg" });
    factory.widgetCreated.connect((_, widget) => {
      widget.title.icon = bugIcon;
      widget.context.pathChanged.connect(() => void tracker.save(widget));
      void tracker.add(widget);
    });
    app.docRegistry.addWidgetFactory(factory);
    void restorer?.restore(tracker, {
      command: "docmanager:open",
      args: (widget) => ({ path: widget.context.path, factory: FACTORY }),
      name: (widget) => widget.context.path,
    });
  },
};

export default plugin;
