import { expect, test } from "vitest";
import { trendOf } from "../../services/on-call/operations/growth.ts";

const NOW = new Date("2030-01-01T00:10:05Z");

/** One bucket for each sample, the last of them the present one. */
const buckets = (samples: number[], more = {}, stepSeconds = 10) =>
  samples.map((waiting, at) => ({
    bucket: new Date(NOW.getTime() - 5000 - (samples.length - 1 - at) * stepSeconds * 1000),
    waiting,
    backlog: 0,
    completed: 10,
    ...more,
  })) as never[];

test.for([
  ["steady growth", [10, 20, 30, 40, 50, 60]],
  ["uneven growth", [12, 9, 31, 25, 52, 44]],
  ["a job every ten seconds", [1, 2, 3, 4, 5, 6]],
  ["growth on top of an old backlog", [5000, 5010, 5020, 5030, 5040, 5050]],
] as const)("%s is a trend", ([, samples]) => {
  expect(trendOf(buckets([...samples]), NOW)).toMatchObject({
    from: samples[0],
    to: samples[5],
    seconds: 55,
  });
});

test("a burst is no trend at any moment, also if a sample caught it half published", () => {
  for (const start of [[1000], [400, 1000]]) {
    const samples = [0, 0, 0, 0, 0, 0, ...start, 990, 980, 970, 960, 950, 940];
    for (let end = 6; end <= samples.length; end += 1)
      expect(trendOf(buckets(samples.slice(0, end)), NOW), samples.slice(0, end).join()).toBeNull();
  }
});

test("the noise of a busy consumer is no trend, and the same numbers of a slow one are", () => {
  const samples = [20, 25, 40, 45, 60, 80];
  expect(trendOf(buckets(samples, { completed: 10_000 }), NOW)).toBeNull();
  expect(trendOf(buckets(samples), NOW)).not.toBeNull();
});

test("another producer's events count while they are only in the queue", () => {
  const queued = buckets([0, 0, 0, 0, 0, 0]).map((bucket: object, at) => ({ ...bucket, backlog: at * 10 }));
  expect(trendOf(queued as never[], NOW)).toMatchObject({ from: 0, to: 50 });
});

test("rare samples of a huge backlog give a trend, and old ones give none", () => {
  const rare = buckets([1e7, 2e7, 3e7, 4e7, 5e7, 6e7], {}, 30);
  expect(trendOf(rare, NOW)).toMatchObject({ seconds: 155 });
  expect(trendOf(rare, new Date(NOW.getTime() + 90_000))).toBeNull();
});
