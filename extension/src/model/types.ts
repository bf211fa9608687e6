/** The model as the viewer holds it. */

import type { Scalar } from "../shapes/expr";
import type * as generated from "./generated";

export type * from "./generated";

export type Scalars = ReadonlyMap<string, Scalar>;

/** The part of a run that grows while a panel is open. */
export type Results = Pick<generated.Run, "probes" | "maps" | "fixes" | "advice" | "ties" | "forecast" | "profiles">;

export interface Run extends generated.Run {
  compileById: ReadonlyMap<string, generated.Compile>;
}
