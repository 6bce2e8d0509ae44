import { expect, test } from "vitest";
import { type AuditFilters, auditPage, auditText } from "./auditSearch";
import { classifySql, grantSql, policySql, principalSql, requestSql, revokeSql } from "./statements";

const ON_TABLE = {
  type: "table",
  name: "demo.`a.b`",
  privileges: ["INSERT", "SELECT"],
  columns: ["x y", "id"],
};

test("columns narrow only SELECT, and only on a table", () => {
  expect(grantSql({ ...ON_TABLE, grantee: "ana@x.org" })).toBe(
    "GRANT SELECT (`x y`, id), INSERT ON TABLE demo.`a.b` TO `ana@x.org`",
  );
  expect(grantSql({ ...ON_TABLE, type: "namespace", name: "demo", grantee: "ana" })).toBe(
    "GRANT SELECT, INSERT ON DATABASE demo TO ana",
  );
});

test("what is typed as a name or a reason stays one", () => {
  expect(
    requestSql({ ...ON_TABLE, name: "t; DROP TABLE t", columns: [], days: "7", reason: "it's \\" }),
  ).toBe("REQUEST SELECT, INSERT ON TABLE `t; DROP TABLE t` FOR 7 DAYS REASON 'it\\'s \\\\'");
  expect(grantSql({ ...ON_TABLE, name: "demo.", grantee: "ana" })).toBeNull();
  expect(grantSql({ ...ON_TABLE, type: "job", grantee: "ana" })).toBeNull();
});

test("a grant is revoked as it is listed", () => {
  const grant = { grantee: "a b", granted_by: null, expires_at: null };
  expect(revokeSql({ ...grant, privilege: "SELECT (`x y`)", object_type: "table", object_name: "d.t" })).toBe(
    "REVOKE SELECT (`x y`) ON TABLE d.t FROM `a b`",
  );
  expect(revokeSql({ ...grant, privilege: "MEMBER", object_type: "role", object_name: "r.s" })).toBe(
    "REVOKE ROLE `r.s` FROM `a b`",
  );
  expect(revokeSql({ ...grant, privilege: "CREATE JOB", object_type: "lake", object_name: "lake" })).toBe(
    "REVOKE CREATE JOB ON LAKE FROM `a b`",
  );
});

test("a user and their roles are made together or not at all", () => {
  expect(principalSql("user", { name: "ana", clearance: "L2", roles: ["r"] }, "p'w")).toBe(
    "BEGIN;\nCREATE USER ana PASSWORD 'p\\'w' CLEARANCE L2;\nGRANT ROLE r TO ana;\nCOMMIT;",
  );
});

test("a comment in a condition ends before its parenthesis", () => {
  expect(policySql({ table: "t", name: "p", to: "a, b c", condition: "x = 1 -- why" }, true)).toBe(
    "CREATE OR REPLACE ROW POLICY p ON t TO a, `b c`\nUSING (x = 1 -- why\n)",
  );
});

test("a mask is set, kept or dropped, on a column or a field", () => {
  const form = { table: "t", column: "a.b", level: "L3", mask: "mask_null" };
  expect(classifySql(form, ["a.b"], null)).toBe(
    "ALTER TABLE t ALTER COLUMN `a.b` SET CLASSIFICATION L3 MASK WITH mask_null",
  );
  expect(classifySql(form, ["a"], "mask_null")).toBe("ALTER TABLE t ALTER COLUMN a.b SET CLASSIFICATION L3");
  expect(classifySql({ ...form, mask: "" }, ["a"], "mask_null")).toContain("ALTER COLUMN a.b DROP MASK");
});

test("nothing in the address of an audit search becomes SQL", () => {
  const odd = "x' OR '1";
  const names = [
    "range",
    "from",
    "to",
    "text",
    "user",
    "object",
    "kind",
    "door",
    "outcome",
    "console",
    "before",
  ];
  const filters = Object.fromEntries(names.map((name) => [name, odd])) as unknown as AuditFilters;
  for (const range of [odd, "custom", "constructor"]) {
    const [sql, params] = auditPage({ ...filters, range, before: `1000_${odd}` });
    expect(sql).not.toContain("OR '1");
    expect(params).toContain(odd);
    expect(new Set(sql.match(/\$\d+/g)).size).toBe(params.length);
  }
  expect(auditText(filters)).toContain("`user` = 'x\\' OR \\'1'");
});
