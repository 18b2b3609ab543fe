import { expect, test } from "vitest";
import { parseAddress } from "../../services/email/index.ts";

test.each([
  ["ada@example.com", "ada@example.com"],
  [" Ada.Lovelace+theatre@Example.CO.UK\n", "Ada.Lovelace+theatre@example.co.uk"],
  ["o’brien@example.ie", "o'brien@example.ie"],
  ["zoe@bücher.example", "zoe@xn--bcher-kva.example"],
  ["ivan@пример.рф", "ivan@xn--e1afmkfd.xn--p1ai"],
  ["ｔａｒｏ＠ｅｘａｍｐｌｅ．ｊｐ", "taro@example.jp"],
  ["\u202aada@example.com\u200b\u00a0", "ada@example.com"],
  ['"Lovelace, Ada" <ada@example.com>', "ada@example.com"],
  ["mailto:ada@example.com", "ada@example.com"],
])("reads %j", (typed, address) => {
  expect(parseAddress(typed)).toEqual({ address });
});

test.each([
  ["", /one address/],
  ["ada", /one address/],
  ["ada@localhost", /one address/],
  ["ada..l@example.com", /one address/],
  ["ada@example.com/path", /one address/],
  ["ada@exa\nmple.com", /one address/],
  ["ada@example.com, eve@example.com", /one address/],
  ["ada@example.com\r\nBcc: eve@example.com", /one address/],
  ["zoë@example.com", /ASCII characters before the @/],
  [`${"a".repeat(65)}@example.com`, /64 before the @/],
  ["<".repeat(100_000), /at most 254/],
])("refuses address %#", (typed, problem) => {
  expect(parseAddress(typed)).toEqual({ problem: expect.stringMatching(problem) });
});
