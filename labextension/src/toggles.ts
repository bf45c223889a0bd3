/** What the toggle of a `compare` needs from the editor. See `tdtutor/lesson/toggle.py`. */

import type { Cell } from "@jupyterlab/cells";
import { PathExt, URLExt } from "@jupyterlab/coreutils";
import { NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";

export const TOGGLE = ".tdtutor-toggle";

/** How long the controls may go on arriving and moving the page, once the first has come. */
const SETTLING_MS = 2000;

export function showsToggle(cell: Cell): boolean {
  const calls = /^(tdtutor\.)?compare\(/m.test(cell.model.sharedModel.getSource());
  return calls && cell.model.type === "code";
}

/** Shift+Enter scrolls to the next cell, and a tall toggle then arrives above it, out of sight. */
export function bringTogglesIntoView(panel: NotebookPanel): void {
  const notebook = panel.content;
  let following: AbortController | undefined;

  NotebookActions.executionScheduled.connect((_, { notebook: source, cell }) => {
    if (source !== notebook || !showsToggle(cell)) return;
    following?.abort();
    const control = new AbortController();
    following = control;
    const stop = () => control.abort();
    const earlier = cell.node.querySelector(TOGGLE);

    const observer = new ResizeObserver(() => {
      const toggle = cell.node.querySelector(TOGGLE);
      if (!toggle || toggle === earlier) return;
      // Any other distance means Run All, or a learner who has moved on.
      const distance = notebook.activeCellIndex - notebook.widgets.indexOf(cell);
      if (distance !== 0 && distance !== 1) return stop();
      toggle.scrollIntoView({ block: "start" });
      window.setTimeout(stop, SETTLING_MS);
    });
    observer.observe(cell.node);
    control.signal.addEventListener("abort", () => observer.disconnect());
    for (const type of ["pointerdown", "wheel", "input"]) {
      notebook.node.addEventListener(type, stop, { signal: control.signal, passive: true });
    }
  }, panel);
}

/** JupyterLab resolves links in an output, but not in a widget, where one would leave the page. */
export function openLinksInPanels(panel: NotebookPanel, open: (path: string) => void): void {
  panel.content.node.addEventListener("click", (event) => {
    const link = (event.target as Element).closest(".tdtutor-panel a")?.getAttribute("href");
    if (!link || link.startsWith("#") || !URLExt.isLocal(link)) return;
    event.preventDefault();
    open(PathExt.join(PathExt.dirname(panel.context.path), decodeURIComponent(link)));
  });
}
