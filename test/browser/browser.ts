import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { expect } from "vitest";

const DESKTOP = { width: 1280, height: 800 };
const PHONE = { width: 375, height: 720 };
const OFFLINE = ["background-networking", "component-update", "sync", "quic", "gpu"].map(
  (what) => `--disable-${what}`,
);

function findChromium() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const places = ["chromium", "chromium-browser"].flatMap((name) =>
    folders.map((folder) => join(folder, name)),
  );
  const found = process.env.CHROMIUM ?? places.find((place) => existsSync(place));
  if (!found)
    throw new Error("The browser test needs Chromium. Put it on PATH, or set CHROMIUM to its path.");
  return found;
}

/** A tab on the console. `problems` collects script errors, refused content and requests to other origins. */
export async function openBrowser(origin: string) {
  const browser = await chromium.launch({ executablePath: findChromium(), args: OFFLINE });
  const page = await browser.newPage({ baseURL: origin, viewport: DESKTOP });
  page.setDefaultTimeout(90_000);
  const problems: string[] = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("dialog", (dialog) => problems.push(`dialog: ${dialog.message()}`));
  page.on("console", (line) => line.text().includes("Content Security Policy") && problems.push(line.text()));
  page.on("request", (request) => request.url().startsWith(origin) || problems.push(request.url()));

  /** Checks that the page fits a desktop and a phone. With SCREENSHOTS set to a folder, saves both there. */
  async function inspect(name: string) {
    for (const [size, viewport, colorScheme] of [
      ["phone", PHONE, "dark"],
      ["desktop", DESKTOP, "light"],
    ] as const) {
      await page.setViewportSize(viewport);
      await page.emulateMedia({ colorScheme });
      const folder = process.env.SCREENSHOTS;
      if (folder) await page.screenshot({ path: join(folder, `${name}-${size}.png`), fullPage: true });
      expect(await page.evaluate("document.documentElement.scrollWidth"), `${name} on a ${size}`).toBe(
        viewport.width,
      );
    }
  }

  return {
    page,
    problems,
    inspect,
    sees: (text: string | RegExp) => page.getByText(text).first().waitFor(),
    follow: (name: string | RegExp) => page.getByRole("link", { name, exact: true }).first().click(),
    async confirm(verb: string, reason: string) {
      await page.getByLabel("Why").fill(reason);
      await page.getByLabel("Your name").fill("on-call");
      await page.getByRole("button", { name: verb }).click();
    },
    close: () => browser.close(),
  };
}
