import assert from "node:assert/strict";
import { test } from "node:test";
import { edit } from "../src/hosts/lab/rewriting";

function edited(text: string, wanted: string): string {
  edit(
    {
      getSource: () => text,
      updateSource: (start, end, value) => void (text = text.slice(0, start) + value + text.slice(end)),
    },
    wanted,
  );
  return text;
}

test("an edit keeps the byte-order mark and the line ends that the editor has", () => {
  const wanted = "\uFEFFimport math\r\na = 1\r\nb = 3\r\n";
  assert.equal(edited("\uFEFFa = 1\r\nb = 2\r\n", wanted), wanted);
  assert.equal(edited("a = 1\nb = 2", wanted), "import math\na = 1\nb = 3");
});
