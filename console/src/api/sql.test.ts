import { tableFromArrays, tableToIPC } from "@uwdata/flechette";
import { afterEach, expect, test, vi } from "vitest";
import { marked, runSql } from "./sql";

const IDS = Array.from({ length: 25 }, (_, id) => id);
const WHOLE = tableToIPC(tableFromArrays({ id: IDS }, { maxBatchRows: 10 }), { format: "stream" })!;
const WITHOUT_END = WHOLE.subarray(0, -8);

/** Answers with the bytes, a few at a time, so that frames are cut at every kind of place. */
function answer(...parts: ArrayLike<number>[]) {
  const bytes = Uint8Array.from(parts.flatMap((part) => Array.from(part)));
  let sent = 0;
  const body = new ReadableStream({
    pull: (stream) =>
      sent < bytes.length ? stream.enqueue(bytes.subarray(sent, (sent += 7))) : stream.close(),
  });
  vi.stubGlobal("fetch", async (path: string) => new Response(path === "/health" ? null : body));
}

afterEach(() => void vi.unstubAllGlobals());

test("rows are read across batches, in any order", async () => {
  answer(WHOLE);
  const { columns, rowCount, truncated } = await runSql("");
  expect([rowCount, truncated]).toEqual([25, false]);
  expect([24, 0, 10, 9, 20].map(columns[0].value)).toEqual([24, 0, 10, 9, 20]);
});

test.each([
  [12, true],
  [20, true],
  [25, false],
])("a limit of %i rows is kept and reported", async (maxRows, truncated) => {
  answer(WHOLE);
  expect(await runSql("", [], { maxRows })).toMatchObject({ rowCount: maxRows, truncated });
});

test("an error after the first rows fails the query", async () => {
  const error = JSON.stringify({ error: { kind: "data", message: "division by zero" } });
  answer(WITHOUT_END, Array(8).fill(0xff), new TextEncoder().encode(error));
  await expect(runSql("")).rejects.toMatchObject({ kind: "data", message: "division by zero" });
});

test("rows that just stop do not pass for a whole result", async () => {
  answer(WITHOUT_END);
  await expect(runSql("")).rejects.toMatchObject({ kind: "offline" });
});

test("a proxy's error page is told by its status", async () => {
  vi.stubGlobal("fetch", async () => new Response("<h1>Bad Gateway</h1>", { status: 502 }));
  await expect(runSql("")).rejects.toMatchObject({
    kind: "unavailable",
    message: expect.stringContaining("502"),
  });
});

test("the console's mark lies inside the statement", () => {
  expect(marked("\n WITH a AS (SELECT 1) SELECT 2")).toBe("WITH /* console */ a AS (SELECT 1) SELECT 2");
});
