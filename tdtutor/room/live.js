const PAUSE = 500;
const PATIENCE = 5000;
const parts = (root) => [...root.querySelectorAll("[data-part]")];
const served = new Map(parts(document).map((part) => [part.id, part.innerHTML]));
const controls = (part) => [...part.querySelectorAll("button, a, summary")];
let isPressing = false; // a button that is swapped under the pointer gets no click
let turn = 0;

function swap(part, html) {
  const focused = controls(part).indexOf(document.activeElement);
  part.innerHTML = html;
  served.set(part.id, html);
  controls(part)[focused]?.focus({ preventScroll: true });
}

async function refresh() {
  const mine = ++turn;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    document.getElementById("lost").hidden = true;
    if (isPressing || mine !== turn) return;
    document.title = fresh.title;
    for (const { id, innerHTML } of parts(fresh)) {
      if (served.get(id) !== innerHTML) swap(document.getElementById(id), innerHTML);
    }
  } catch {
    document.getElementById("lost").hidden = false;
  }
}

async function steer(event) {
  event.preventDefault();
  const body = JSON.stringify(Object.fromEntries(new FormData(event.target, event.submitter)));
  const reply = await fetch(location.pathname, { method: "POST", body })
    .then((response) => response.json())
    .catch(() => ({ refusal: "That did not reach the room. Try again." }));
  Object.assign(document.getElementById("refused"), {
    textContent: reply.refusal ?? "",
    hidden: !reply.refusal,
  });
  await refresh();
}

addEventListener("submit", steer);
addEventListener("pointerdown", (event) => {
  isPressing = event.button === 0 && !!event.target.closest("button, a");
});
for (const name of ["pointerup", "pointercancel"]) {
  addEventListener(name, () => {
    isPressing = false;
  });
}
(function poll() {
  setTimeout(() => refresh().then(poll), PAUSE);
})();
