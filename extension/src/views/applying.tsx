/** Gets a fix into the user's code: by editing it where the host can, and else through the clipboard. */

import { useState } from "preact/hooks";
import { shared } from "../hosts/shared";
import type { Rewrite } from "../model/types";
import { baseName, cellNumber } from "../model/words";
import { Icon, Prose, type Tone } from "./bits";

export function CopyButton({ text, label }: { text: string; label: string }) {
  const [copied, setCopied] = useState<[text: string, word: string]>();
  // There is no clipboard on a page that was served without TLS.
  const copy = () =>
    Promise.resolve()
      .then(() => navigator.clipboard.writeText(text))
      .then(() => setCopied([text, "Copied"]))
      .catch(() => setCopied([text, "Not allowed here"]));
  return (
    <button type="button" class="cd-button" onClick={copy}>
      {copied?.[0] === text ? copied[1] : label}
    </button>
  );
}

const named = (rewrites: readonly Rewrite[]) => rewrites.map(({ file }) => `\`${baseName(file)}\``).join(" and ");

function whatNext(rewrites: readonly Rewrite[]): string {
  const steps = rewrites.every(({ file }) => cellNumber(file) !== undefined)
    ? `Run ${rewrites.length > 1 ? "them" : "it"} again, and the cells that follow. torch keeps its old compiles until \`torch.compiler.reset()\` or a restart.`
    : "Save, and restart the kernel.";
  return `Edited ${named(rewrites)}; undo there takes it back. ${steps}`;
}

/** `onApply` is told first, so that the diff is in view. */
export function Apply({ rewrites, onApply }: { rewrites: readonly Rewrite[]; onApply(): void }) {
  const [said, setSaid] = useState<[Tone, string]>();
  const rewrite = shared.shell?.rewrite;
  if (!rewrites.length) return null;
  if (!rewrite) {
    return (
      <div class="cd-bar cd-wrap">
        {rewrites.map((each) => (
          <CopyButton key={each.file} text={each.new} label={`Copy all of ${baseName(each.file)}, patched`} />
        ))}
      </div>
    );
  }
  const apply = async (event: MouseEvent) => {
    onApply();
    const changed = await rewrite(rewrites, event.currentTarget as Element);
    const refusal = `${named(changed)} has changed since it ran, is read-only or is not open here, so nothing was edited.`;
    setSaid(changed.length ? ["warn", `${refusal} Run it again, and find fixes anew.`] : ["good", whatNext(rewrites)]);
  };
  return (
    <div class="cd-bar cd-apply">
      <button type="button" class="cd-button cd-primary" onClick={apply}>
        Apply
      </button>
      {said ? (
        <p class={`cd-progress cd-${said[0]}`} role="alert">
          <Icon name={said[0]} />
          <span>
            <Prose text={said[1]} />
          </span>
        </p>
      ) : (
        <span class="cd-muted">
          <Prose text={`Edits ${named(rewrites)} in place.`} />
        </span>
      )}
    </div>
  );
}
