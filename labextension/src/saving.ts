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

  // Of two saves at once, as with Ctrl+S after Shift+Enter, one asks "File Changed: overwrite?".
  const save = context.save.bind(context);
  const inTurn = (isWanted: () => boolean) => {
    const done = queue.then(async () => {
      if (!isWanted()) return;
      saved = writing();
      await save();
    });
    queue = done.catch(console.warn); // JupyterLab shows a failed save itself
    return done;
  };
  context.save = () => inTurn(() => true);

  const needsSaving = () =>
    !panel.isDisposed &&
    context.model.dirty &&
    !!context.contentsModel?.writable &&
    !isReplaced(panel, course);
  const onRun = (_: unknown, { notebook }: { notebook: unknown }) => {
    if (notebook !== content) return;
    window.clearTimeout(timer);
    timer = window.setTimeout(() => inTurn(needsSaving), writing() === saved ? QUIET_MS : 0);
  };
  NotebookActions.executionScheduled.connect(onRun, panel);
  NotebookActions.executed.connect(onRun, panel);
}
