import { renderToStaticMarkup } from "react-dom/server";
import { expect, test } from "vitest";
import { readQuery } from "../sql/query";
import { Prose } from "./Prose";
import { EMPTY_REPORT, newTile, readReport, reportBody, withTile, withTileAt } from "./report";

test("any body makes a report", () => {
  for (const body of ["", "null", "[1]", '{"tiles": 7, "parameters": {}}'])
    expect(readReport(body)).toEqual(EMPTY_REPORT);
  const { tiles } = readReport(
    '{"tiles": [null, {"kind": "chart", "title": {}, "width": 1e9, "height": -1, "chart": 3}]}',
  );
  expect(tiles[1]).toMatchObject({ id: "1", title: "", width: 12, height: 1, chart: undefined });
});

test("a report keeps its own definition of a parameter, and only those in use", () => {
  const add = (report: typeof EMPTY_REPORT, sql: string, value: string) => {
    const query = readQuery({
      sql,
      parameters: ["n", "unused"].map((name) => ({ name, type: "number", value })),
    });
    return withTile(report, newTile(report, sql, query), query.parameters);
  };
  const report = add(add(EMPTY_REPORT, "SELECT :n", "1"), "SELECT :n + 1", "2");
  const read = readReport(reportBody(withTileAt(report, "1", 0)));
  expect(read.parameters).toEqual([{ name: "n", type: "number", value: "1" }]);
  expect(read.tiles.map(({ sql }) => sql)).toEqual(["SELECT :n + 1", "SELECT :n"]);
});

test("text has headings, lists and links to the web, and no HTML", () => {
  const html = renderToStaticMarkup(
    <Prose text={"# A\n<img src=x> [b](javascript:c)\n\n- **d**\n- [e](https://example.com)"} />,
  );
  expect(html).toContain(
    "<h2>A</h2><p>&lt;img src=x&gt; [b](javascript:c)</p><ul><li><strong>d</strong></li>",
  );
  expect(html.match(/href="[^"]*"/g)).toEqual(['href="https://example.com"']);
});
