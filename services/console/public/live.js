// Keeps the part with the ID "live" up to date, by fetching the same page again. Everything else
// works without scripts.

const REFRESH_MS = 2000;
const TIMEOUT_MS = 30_000;

const toggle = document.getElementById("updates");
const stale = document.getElementById("stale");
const isOn = () => toggle.getAttribute("aria-pressed") === "true";
const identityOf = (control) =>
  `${control.id} ${control.getAttribute("href")} ${control.className.split(" ")[0]}`;

// Replacing a link between the press and the release would swallow the click.
let isPressing = false;
for (const type of ["pointerdown", "pointerup", "pointercancel"]) {
  document.addEventListener(type, () => {
    isPressing = type === "pointerdown";
  });
}

function replaceKeepingFocus(part, fresh) {
  const controls = () => [...part.querySelectorAll("a, button")];
  const twinsOf = (control) => controls().filter((other) => identityOf(other) === identityOf(control));
  const focused = part.contains(document.activeElement) ? document.activeElement : undefined;
  const place = focused && twinsOf(focused).indexOf(focused);
  part.replaceChildren(...fresh.childNodes);
  if (focused) (twinsOf(focused)[place] ?? document.getElementById("main")).focus({ preventScroll: true });
}

async function refresh(part) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status >= 500) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
  // The change has ended, or the session has.
  if (!fresh) return location.reload();
  const isBusy = isPressing || !getSelection().isCollapsed;
  if (isOn() && !isBusy && fresh.innerHTML !== part.innerHTML) replaceKeepingFocus(part, fresh);
}

const part = document.getElementById("live");
if (part) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => toggle.setAttribute("aria-pressed", String(!isOn())));
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden || !isOn()) continue;
    stale.hidden = await refresh(part).then(
      () => true,
      () => false,
    );
  }
}
