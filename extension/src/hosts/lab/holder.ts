import { Widget } from "@lumino/widgets";
import type { Mount } from "../shared";

/** A JupyterLab widget that holds a panel, or a line of text in its place. */
export class Holder extends Widget {
  private unmount?: () => void;

  hold(content: Mount | Node, fill = false): void {
    if (this.isDisposed) return;
    this.unmount?.();
    const element = document.createElement("div");
    if (fill) element.style.height = "100%";
    this.node.replaceChildren(element);
    this.unmount = typeof content === "function" ? content(element, { fill }) : void element.append(content);
  }

  override dispose(): void {
    this.unmount?.();
    this.unmount = undefined;
    super.dispose();
  }
}
