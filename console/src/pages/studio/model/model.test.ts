import { expect, test } from "vitest";
import { canvasBody, fingerprintOf, parseCanvas } from "./canvas";
import { connect, newStep, portsOf, removeStep } from "./edit";
import { type History, redo, remember, undo } from "./history";
import { sketch } from "./sketch";

const chain = () =>
  sketch([
    ["a", "source", { table: "t" }],
    ["b", "filter", {}, "a"],
    ["c", "target", {}, "b"],
  ]);

test("a canvas reads back as it was saved", () => {
  const document = {
    canvas: chain(),
    published: { definition: "CREATE JOB j", fingerprint: "1", replaces: ["default.t"] },
  };
  expect(parseCanvas(canvasBody(document))).toEqual(document);
});

test.each([
  "",
  "null",
  "[]",
  '{"format":2,"steps":[]}',
  '{"format":1,"steps":[{"id":"a","kind":"constructor"}]}',
  '{"format":1,"steps":[{"id":"a","kind":"sql"},{"id":"a","kind":"sql"}]}',
])("%s is no canvas", (body) => expect(parseCanvas(body)).toBeNull());

test("a setting of the wrong kind cannot carry SQL", () => {
  const { steps } = sketch([
    ["a", "mask", { rules: [{ column: 7, mask: "x'); DROP TABLE t", first: "1); --" }] }],
  ]);
  expect(steps[0]!.settings).toEqual({ rules: [{ column: "", mask: "null", first: 0, last: 0 }] });
});

test("moving a step leaves the fingerprint, and a setting changes it", () => {
  const [canvas, moved, changed] = [chain(), chain(), chain()];
  moved.steps[0]!.x = 80;
  changed.job.retries = "1";
  expect(fingerprintOf(moved)).toBe(fingerprintOf(canvas));
  expect(fingerprintOf(changed)).not.toBe(fingerprintOf(canvas));
});

test("no connection makes a circle or starts at a target", () => {
  const { steps } = sketch([
    ["a", "filter", {}],
    ["b", "filter", {}, "a"],
    ["c", "target", {}],
  ]);
  for (const from of ["a", "b", "c"]) expect(connect(steps, from, "a", 0)).toBe(steps);
  expect(connect(steps, "b", "c", 0)[2]!.inputs).toEqual(["b"]);
});

test("removing a step closes the gap", () => {
  expect(removeStep(chain().steps, "b").map(({ inputs }) => inputs)).toEqual([[], ["a"]]);
});

test("a new step follows the selected one, in a free place and under a free name", () => {
  const { steps } = chain();
  expect(newStep(steps, { kind: "filter", name: "B" }, undefined, steps[0])).toMatchObject({
    name: "B 2",
    inputs: ["a"],
    x: 240,
    y: 96,
  });
});

test("SQL has a port to spare, and a template as many as it reads", () => {
  const { steps } = sketch([
    ["a", "sql", {}],
    ["b", "sql", {}, "a"],
    ["c", "template", { template: { sql: "SELECT 'input3' FROM input, input2" } }],
  ]);
  expect(steps.map(portsOf)).toEqual([1, 2, 2]);
});

test("a burst of typing is undone at once, and a new change ends what could be redone", () => {
  let history: History<string> = { past: [], future: [] };
  history = remember(remember(remember(history, "", 0, "name"), "a", 500, "name"), "ab", 5000, "name");
  expect(history.past).toEqual(["", "ab"]);
  const [undone, value] = undo(history, "abc")!;
  expect([value, redo(undone, value)![1]]).toEqual(["ab", "abc"]);
  expect(redo(remember(undone, value, 6000), "x")).toBeUndefined();
});
