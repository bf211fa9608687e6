/**
 * The widget's `_esm`. A notebook may save every trait, so the viewer and the recording come as messages instead. The
 * kernel sends them unasked, since it may be busy with the next cell by the time that the panel is shown.
 */

import { deferred, type Deferred, entry, gunzip, type Mount, shared } from "./shared";
import type { Connect, Message, Model } from "./widget";

/** How long what was sent unasked may take to be unpacked, before it is asked for. */
const GRACE_MS = 300;

async function importText(text: string): Promise<unknown> {
  const url = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
  try {
    return await import(url);
  } finally {
    URL.revokeObjectURL(url);
  }
}

function mounter(model: Model): Mount {
  const version = model.get("_version") as string;
  const recording = deferred<string>();
  const slot = (name: string): Deferred<string> =>
    name === "recording" ? recording : entry(shared.assets, `${version} ${name}`);
  model.on("msg:custom", (message: Message, [buffer]: DataView[] = []) => {
    if (message.type !== "asset" || !buffer || slot(message.name).settled) return;
    slot(message.name).resolve(gunzip(buffer) as unknown as string);
  });
  const fetchAsset = (name: string) => {
    setTimeout(() => slot(name).settled || model.send({ type: "need", name }), GRACE_MS);
    return slot(name).promise;
  };
  const connect = async () => {
    const [script, json] = await Promise.all([fetchAsset("widget.js"), fetchAsset("recording")]);
    if (!shared.modules.has(version)) shared.modules.set(version, importText(script));
    const module = (await shared.modules.get(version)) as { connect: Connect };
    return module.connect(model, json, () => fetchAsset("graphviz.js"));
  };
  let connected: Promise<Mount> | undefined;
  return (element, options) => {
    // Python escaped this. It is all that shows where there is no kernel to send the rest.
    element.replaceChildren(document.createRange().createContextualFragment(model.get("_summary") as string));
    const unmounting = (connected ??= connect()).then((mount) => {
      element.replaceChildren();
      return mount(element, options);
    });
    return () => void unmounting.then((unmount) => unmount());
  };
}

export default () => {
  let mount: Mount;
  return {
    initialize({ model }: { model: Model }) {
      mount = mounter(model);
      entry(shared.panels, model.get("_id") as string).resolve(mount);
      return () => shared.panels.delete(model.get("_id") as string);
    },
    render: ({ el }: { el: HTMLElement }) => mount(el),
  };
};
