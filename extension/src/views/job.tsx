/** The button that starts work in the kernel, and that work's progress. */

import type { ComponentChildren } from "preact";
import { isActive, type Job, type Request, useStore } from "../state/store";
import { Icon, Prose } from "./bits";

interface JobButtonProps {
  request: Request | undefined;
  /** Completes a request that depends on the moment of the click. */
  atClick?(button: Element): Request;
  onStart?(): void;
  children: ComponentChildren;
}

/** While its job runs it is the button that cancels, so that the keyboard's focus stays put. */
export function JobButton({ request, atClick, onStart, children }: JobButtonProps) {
  const { host, job, whyNoProbes } = useStore();
  const busy = isActive(job.value);
  if (busy && job.value?.kind === request?.job) {
    return (
      <button type="button" class="cd-button" onClick={() => host.kernel?.cancel()}>
        Cancel
      </button>
    );
  }
  return (
    <button
      type="button"
      class="cd-button cd-primary"
      disabled={busy || !request || whyNoProbes.value !== undefined}
      title={whyNoProbes.value}
      onClick={(event) => request && (onStart?.(), host.kernel?.start(atClick?.(event.currentTarget) ?? request))}
    >
      {children}
    </button>
  );
}

export function JobProgress({ kind }: { kind: Job["kind"] }) {
  const job = useStore().job.value;
  if (job?.kind !== kind) return null;
  return (
    <>
      {job.state !== "done" && <JobState job={job} />}
      {job.offer && (
        <div class="cd-bar cd-apply">
          <JobButton request={job.offer}>Run the cells again</JobButton>
          <span class="cd-muted">
            Only your real program can answer this. The cells run from the first, in a worker. Your kernel and files
            stay as they are.
          </span>
        </div>
      )}
    </>
  );
}

function JobState({ job }: { job: Job }) {
  if (isActive(job)) {
    return (
      <p class="cd-progress">
        <progress aria-label="Progress" />
        <span class="cd-ellipsis">
          <Prose text={job.state === "cancelling" ? "Cancelling" : job.text} />
        </span>
      </p>
    );
  }
  const tone = job.state === "failed" ? "bad" : "info";
  return (
    <p class={`cd-progress cd-${tone}`} role="alert">
      <Icon name={tone} />
      <span>
        <Prose text={job.text || "Cancelled."} />
      </span>
    </p>
  );
}

export function WhyNoProbes() {
  const why = useStore().whyNoProbes.value;
  return why ? (
    <p class="cd-muted">
      <Prose text={why} />
    </p>
  ) : null;
}
