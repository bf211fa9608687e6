/** An expression as a tree, with a value at every part. */

import { useState } from "preact/hooks";
import type { Compile } from "../model/types";
import { evaluate } from "../shapes/evaluate";
import { type Expr, isConstant, operands, type Values } from "../shapes/expr";
import { show, showValue } from "../shapes/printing";
import { useStore } from "../state/store";
import { Toggle } from "./bits";

function Branch({ expr, values, depth, name }: { expr: Expr; values: Values; depth: number; name?: string }) {
  const [open, setOpen] = useState(depth > 0);
  const children = operands(expr).filter((operand) => !isConstant(operand));
  const text = (
    <code>
      {name && <b>{name} = </b>}
      {show(expr)}
    </code>
  );
  return (
    <li>
      <div class="cd-branch">
        {children.length ? (
          <Toggle open={open} onToggle={() => setOpen(!open)}>
            {text}
          </Toggle>
        ) : (
          <span class="cd-leaf">{text}</span>
        )}
        <code class="cd-value">{showValue(evaluate(expr, values))}</code>
      </div>
      {open && children.length > 0 && (
        <ul>
          {children.map((child, index) => (
            <Branch key={index} expr={child} values={values} depth={Math.max(depth - 1, 0)} />
          ))}
        </ul>
      )}
    </li>
  );
}

/** `depth` levels are open at first. */
export function ExpressionTree(props: { expr: Expr; compile: Compile; depth: number; name?: string }) {
  const { values } = useStore().frame(props.compile);
  return (
    <ul class="cd-tree">
      <Branch {...props} values={values} />
    </ul>
  );
}
