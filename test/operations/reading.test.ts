import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { detailWords } from "../../services/on-call/operations/audit-words.ts";
import { parseRate, parseTime } from "../../services/on-call/operations/input.ts";
import { checkRecords } from "../../services/on-call/operations/publish.ts";
import { drainOf, ratesOf } from "../../services/on-call/operations/rates.ts";
import { splitRecords } from "../../services/on-call/operations/records.ts";
import { drainWords } from "../../services/on-call/operations/words.ts";
import { openStatements } from "../../services/transport/sqs/on-call/queue-policy.ts";
import { orderPlaced } from "./shop.ts";

describe("records", () => {
  const read = async (text: string) => (await checkRecords(orderPlaced, text)).records;

  test.each([
    ["JSON Lines", '{"id":"a"}\n{"id":"b"}\n', [1, 2]],
    ["blank lines and CRLF", '\r\n{"id":"a"}\r\n \r\n{"id":"b"}', [2, 4]],
    ["an indented array", '[\n  {\n    "id": "a"\n  },\n  { "id": "b" },\n]', [2, 5]],
    ["documents in a row", '{\n"id":"a"\n}\n{\n"id":"b"\n}', [1, 4]],
    ["files joined with their byte order marks", '{"id":"a"}\ufeff{"id":"b"}', [1, 1]],
  ])("%s", async (_form, text, [first, second]) => {
    expect(await read(text)).toEqual([
      { line: first, data: { id: "a" } },
      { line: second, data: { id: "b" } },
    ]);
  });

  test.each([
    ['{"id":"a"}\n{"id":1}\n{"id":"c","cents":"x"}', /Line 2: .* id: .*\n +Line 3: .* cents: /],
    ['[\n{"id":"a"},\n{"id":"b",}\n]', /Line 3: the record that starts here is not valid JSON/],
    ['{"id":"a"}\n{"id":"b"\n{"id":"c"}', /Line 2: the record that starts here is never closed/],
    ['{"id":"a"}\n{"id":"b}\n', /Line 2: a string is not closed/],
    ['[{"id":"a"},\n{"id":"b"}', /Line 1: the array that starts here is never closed/],
    ['{"id":"a","ref":12345678901234567890}', /Line 1: .* more digits than a number keeps/],
    ["id,cents\na,1", /Line 1: .* not valid JSON/],
    [" \n", /holds no record/],
    ['{"id":"a"}\n'.repeat(10_001), /Line 10001: more than 10,000 records/],
  ])("bad input %#: the error names the line", async (text, error) => {
    await expect(read(text)).rejects.toThrow(error);
  });

  test("any records are found whole, however they are laid out", async () => {
    const records = fc.array(
      fc.record({ text: fc.string({ unit: fc.constantFrom(...'"\\{}[], \na') }), any: fc.jsonValue() }),
    );
    await fc.assert(
      fc.property(records, fc.constantFrom(0, 2), (values, indent) => {
        const write = (value: unknown) => JSON.stringify(value, null, indent);
        for (const text of [write(values), values.map(write).join("\n")]) {
          expect([...splitRecords(text)].map(({ json }) => write(JSON.parse(json)))).toEqual(
            values.map(write),
          );
        }
      }),
      { seed: 5 },
    );
  });
});

describe("time to drain", () => {
  const now = new Date(60_000);
  const rates = (...backlogs: (number | null)[]) =>
    ratesOf(
      backlogs.map((backlog, index) => ({
        ...{ consumer: "c", bucket: new Date(index * 10_000), backlog, inFlight: 10 },
        ...{ completed: 450, duplicates: 50, failed: 0, deleted: 500, woken: 0 },
      })),
      now,
    );

  test("6,000 waiting with 20 a second spare is 5 minutes", () => {
    const measured = rates(6600, null, 6200, 6000);
    expect(measured).toMatchObject({ arrivalsPerSecond: 30, completedPerSecond: 45, sparePerSecond: 20 });
    expect(drainWords(drainOf(6000, measured))).toBe("5 min");
  });

  test("it is growing where arrivals win, and unknown from one sample", () => {
    expect(drainOf(900, rates(700, 800, 900))).toEqual({ state: "growing" });
    expect(drainOf(900, rates(900, 900))).toEqual({ state: "steady" });
    expect(drainOf(900, rates(null, 900))).toEqual({ state: "unknown" });
  });
});

test("times and rates are read exactly, or refused", () => {
  expect(parseTime("2026-03-01T09:30+01:00").toISOString()).toBe("2026-03-01T08:30:00.000Z");
  expect(parseTime("2026-03-01 09:30:15Z").toISOString()).toBe("2026-03-01T09:30:15.000Z");
  expect(Math.round((Date.now() - parseTime("2h").getTime()) / 60_000)).toBe(120);
  for (const text of ["2026-03-01T09:30", "01/02/2026", "2026-02-30", "2026-13-01", "5", ""]) {
    expect(() => parseTime(text)).toThrow("is no time");
  }
  expect([parseRate("20"), parseRate("0.5")]).toEqual([20, 0.5]);
  for (const text of ["0", "-1", "1,5", "fast", "Infinity"])
    expect(() => parseRate(text)).toThrow("is no rate");
});

test("an audit entry's times read as the console's others do, and a key that looks like one is kept", () => {
  const filter = { key: "2026-03-01T09:30:15.000Z", since: "2026-03-01T09:30:15.000Z" };
  expect(detailWords({ action: "replay", detail: { filter } })).toBe(
    "key 2026-03-01T09:30:15.000Z, since 2026-03-01 09:30:15 UTC",
  );
});

const SNS = { Service: "sns.amazonaws.com" };
const TOPIC = "arn:aws:sns:eu-west-1:111111111111:orders";

test.each([
  [true, "*", undefined],
  [true, { AWS: ["*"] }, { Bool: { "aws:SecureTransport": "true" } }],
  [true, SNS, undefined],
  [true, SNS, { ArnLike: { "aws:SourceArn": "arn:aws:sns:*:*:orders" } }],
  [true, SNS, { ArnNotEquals: { "aws:SourceArn": TOPIC } }],
  [true, SNS, { ArnEqualsIfExists: { "aws:SourceArn": TOPIC } }],
  [false, SNS, { ArnEquals: { "aws:SourceArn": [TOPIC] } }],
  [false, "*", { StringEquals: { "AWS:SourceAccount": "111111111111" } }],
  [false, { AWS: "arn:aws:iam::111111111111:root" }, undefined],
])("a policy is open: %s, for %j with %j", (isOpen, Principal, Condition) => {
  const Statement = [
    { Effect: "Deny", Principal: "*" },
    { Effect: "Allow", Principal, Condition },
  ];
  expect(openStatements(JSON.stringify({ Statement }))).toEqual(isOpen ? ["2"] : []);
});
