/** The viewer as one offline file, which compdbg/ui/page.py writes. */

import { readRun } from "../model/read";
import { createStore } from "../state/store";
import { mountPanel } from "../views/panel";
import { fromBase64, gunzip } from "./shared";

function embedded(id: string): Promise<string> {
  return gunzip(fromBase64(document.getElementById(id)?.textContent ?? ""));
}

async function start(): Promise<void> {
  const store = createStore(readRun(JSON.parse(await embedded("recording"))), {
    graphviz: () => embedded("graphviz"),
    whyNoProbes: "A saved page cannot compile. Probes need the recording in Python.",
  });
  const main = document.querySelector("main") as HTMLElement;
  main.replaceChildren();
  mountPanel(store, main, { fill: true });
}

void start();
