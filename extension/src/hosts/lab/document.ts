/** A `.compdbg` file as a document, which needs no kernel. */

import { ABCWidgetFactory, type DocumentRegistry, DocumentWidget, type IDocumentWidget } from "@jupyterlab/docregistry";
import { fromBase64 } from "../shared";
import { Holder } from "./holder";

async function show(holder: Holder, context: DocumentRegistry.Context): Promise<void> {
  try {
    // Imported here, so that JupyterLab does not load the viewer at every start.
    const { openBundle } = await import("./viewer");
    holder.hold(openBundle(fromBase64(context.model.toString()), context.localPath), true);
  } catch (error) {
    const line = Object.assign(document.createElement("p"), { role: "alert", textContent: (error as Error).message });
    line.style.cssText = "margin: 0; padding: 24px; color: var(--jp-ui-font-color1)";
    holder.hold(line);
  }
}

export class BundleFactory extends ABCWidgetFactory<IDocumentWidget<Holder>> {
  protected createNewWidget(context: DocumentRegistry.Context): IDocumentWidget<Holder> {
    const content = new Holder();
    const reveal = context.ready.then(() => {
      context.model.contentChanged.connect(() => void show(content, context), content);
      return show(content, context);
    });
    const widget = new DocumentWidget({ content, context, reveal });
    widget.toolbar.hide();
    return widget;
  }
}
