/** Resetting an open notebook, and following one whose file was reset or updated elsewhere. */

import { Dialog, Notification, showDialog } from "@jupyterlab/apputils";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { type Course, complain } from "./course";

/** Which delivery of its file the editor holds: see `tdtutor/course/editions.py`. */
export function copyOf(panel: NotebookPanel): string {
  return panel.model?.getMetadata("tdtutor")?.copy ?? "";
}

/** Whether the file has been reset or updated since the editor loaded it. */
export function isReplaced(panel: NotebookPanel, course: Course): boolean {
  const onDisk = course.status.notebooks[panel.context.path];
  return onDisk !== undefined && onDisk.copy !== copyOf(panel);
}

export async function reset(panel: NotebookPanel, course: Course): Promise<void> {
  const { path } = panel.context;
  const label = course.status.notebooks[path]?.isOutdated ? "Update" : "Reset";
  const { button } = await showDialog({
    title: `${label} ${path}?`,
    body: "You get a fresh copy. Yours goes to backups/ with all its edits. Your progress stays.",
    buttons: [Dialog.cancelButton(), Dialog.okButton({ label })],
  });
  if (!button.accept) return;
  await panel.context.save();
  await course.post("reset", { path });
  await course.refresh();
}

/** The panel offers an update too, but it may be closed. */
export function announceUpdates(course: Course, accept: () => unknown): void {
  let shown = { text: "", id: "" };
  course.changed.connect(() => {
    const text = course.status.update;
    if (text === shown.text) return;
    if (shown.id) Notification.dismiss(shown.id);
    const actions = [{ label: "Get the update", callback: accept }];
    shown = { text, id: text && Notification.info(text, { autoClose: 15_000, actions }) };
  });
}

export function followReplacements(
  panel: NotebookPanel,
  course: Course,
  open: (path: string) => void,
): void {
  const { context } = panel;
  const onDisk = () => course.status.notebooks[context.path]?.copy;
  let lastFollowed: string | undefined;

  // "Reload Notebook from Disk" and the "File Changed" dialog both end in `revert`, and the
  // context has no signal that comes before it discards the editor's content.
  const revert = context.revert.bind(context);
  context.revert = async () => {
    await course.refresh();
    if (!isReplaced(panel, course)) return revert();
    const request = { path: context.path, notebook: context.model.toJSON() };
    const { backup } = await course.post<{ backup: string | null }>("unsaved", request);
    await revert();
    panel.content.activeCellIndex = 0;
    void panel.content.scrollToItem(0);
    Notification.success(`${context.path} is fresh.${backup ? " Yours is in backups/." : ""}`, {
      autoClose: 10_000,
      actions: backup ? [{ label: "Open my copy", callback: () => open(backup) }] : [],
    });
    // What the old text defined must not stand in for what the new text leaves out.
    if (panel.sessionContext.session?.kernel) await panel.sessionContext.restartKernel();
  };

  const follow = async () => {
    if (!isReplaced(panel, course)) return;
    await course.refresh(); // the status may be older than the editor's content
    if (!isReplaced(panel, course) || onDisk() === lastFollowed) return;
    lastFollowed = onDisk();
    await context.revert();
  };
  const failure = "This file was replaced, and your edits are not backed up. Use Save As.";
  course.changed.connect(() => void follow().catch(complain(failure)), panel);
}
