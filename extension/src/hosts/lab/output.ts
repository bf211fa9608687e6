/**
 * Shows a panel's output. In a reopened notebook ipywidgets would say only that the model is not found, so this takes
 * the output first: it shows the saved diagnosis, and the live panel as soon as there is one.
 */

import type { IRenderMime } from "@jupyterlab/rendermime";
import { entry, shared } from "../shared";
import { Holder } from "./holder";

const MIME_TYPE = "application/vnd.compdbg.panel+json";

class PanelOutput extends Holder implements IRenderMime.IRenderer {
  private shown?: string;

  async renderModel({ data }: IRenderMime.IMimeModel): Promise<void> {
    const { id } = data[MIME_TYPE] as { id: string };
    if (id === this.shown) return;
    this.shown = id;
    this.hold(document.createRange().createContextualFragment(String(data["text/html"] ?? "")));
    void entry(shared.panels, id).promise.then((mount) => id === this.shown && this.hold(mount));
  }
}

export const panelRenderer: IRenderMime.IRendererFactory = {
  // In a notebook that is not trusted, JupyterLab then passes this by, and sanitizes the HTML itself.
  safe: false,
  mimeTypes: [MIME_TYPE],
  // Before ipywidgets' own.
  defaultRank: -100,
  createRenderer: () => new PanelOutput(),
};
