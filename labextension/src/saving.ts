/** Saves a notebook when a cell is run. JupyterLab's own autosave comes every two minutes. */

import { NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import type { Course } from "./course";
import { isReplaced } from "./replacing";

/** Outputs wait this long, so that Run All does not write the file after every cell. */
const QUIET_MS = 1000;

export function saveWhatRuns(panel: NotebookPanel, course: Course): void {
  const { context, content } = panel;
  const writing = () => JSON.stringify(content.widgets.map((c) => c.model.sharedModel.getSource()));
  let saved = writing();
  let queue = Promise.resolve();
  let timer: number | undefined;

  const save = async () => {
    if (panel.isDisposed || !context.model.dirty || !context.contentsModel?.writable) return;
    if (isReplaced(panel, course)) return;
    saved = writing();
    await context.save();
    // JupyterLab counts what was typed during a save as saved, and would close without asking.
    if (!panel.isDisposed && writing() !== saved) context.model.dirty = true;
  };
  const onRun = (_: unknown, { notebook }: { notebook: unknown }) => {
    if (notebook !== content) return;
    window.clearTimeout(timer);
    timer = window.setTimeout(
      () => {
        queue = queue.then(save).catch(console.warn); // JupyterLab shows a failed save itself
      },
      writing() === saved ? QUIET_MS : 0,
    );
  };
  NotebookActions.executionScheduled.connect(onRun, panel);
  NotebookActions.executed.connect(onRun, panel);
}
