import { expect, test } from "vitest";
import { joinName, namespaceParam, qualify, quoteName, quoteText, splitName } from "./names";

test("only a plain word goes without quotes", () => {
  expect(["orders", "_a1", "From", "1st", "a b", "a`b", "订单", "a\n", ""].map(quoteName)).toEqual([
    "orders",
    "_a1",
    "`From`",
    "`1st`",
    "`a b`",
    "`a``b`",
    "`订单`",
    "`a\n`",
    "``",
  ]);
  expect(qualify("sales.north east", "x.y")).toBe("sales.`north east`.`x.y`");
});

test("text cannot end its literal", () => {
  expect(quoteText("it's \\")).toBe("'it\\'s \\\\'");
});

test("a name is split at the dots outside quotes", () => {
  expect(splitName('a.`b.``c`."d.""e".f g')).toEqual(["a", "b.`c", 'd."e', "f g"]);
  expect(splitName("`open.end")).toEqual(["`open", "end"]);
});

test("any parts come back from SQL and from an address", () => {
  const letters = ["a", ".", "`", '"', " ", "\n"];
  const longer = (names: string[]) => names.flatMap((name) => letters.map((letter) => name + letter));
  const short = [...letters, ...longer(letters)];
  for (const first of short) {
    for (const second of short) {
      expect(splitName(joinName([first, second]))).toEqual([first, second]);
      expect(splitName(namespaceParam([first, second]))).toEqual([first, second]);
    }
  }
});
