/** One open notebook of the workspace: its bookmark, and the bar above it. */

import type { ISessionContextDialogs } from "@jupyterlab/apputils";
import type { Cell, CodeCell } from "@jupyterlab/cells";
import { NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import type { CommandRegistry } from "@lumino/commands";
import { Widget } from "@lumino/widgets";
import type { Bookmark, Course } from "./course";
import { button, element } from "./dom";
import { copyOf } from "./replacing";
import { hasTag, Unfolding } from "./unfolding";

const isCode = (cell: Cell): cell is CodeCell => cell.model.type === "code";

/** Takes the bar's room before the cells arrive: a later resize makes JupyterLab lay them out again. */
export function addBar(panel: NotebookPanel, course: Course): Widget {
  const bar = new Widget({ node: element("div", "tdtutor-bar") });
  bar.setHidden(!course.status.notebooks[panel.context.path]?.isLesson);
  panel.contentHeader.addWidget(bar);
  panel.addClass("tdtutor-notebook");
  return bar;
}

export class Lesson {
  private readonly unfolding: Unfolding;
  private readonly message = element("span", "tdtutor-message");
  private readonly everything = element("input", "");
  private readonly switch = element("label", "", this.everything, "Show everything");
  private readonly buttons: Record<"resume" | "reset" | "search", HTMLButtonElement>;
  private stored: Bookmark | undefined;
  /** Whether this page has run the notebook's first cell in the present kernel. */
  private isLive = false;
  private resuming: "" | "running" | "stopped" = "";

  constructor(
    readonly panel: NotebookPanel,
    private readonly bar: Widget,
    private readonly course: Course,
    commands: CommandRegistry,
  ) {
    const run = (command: string) => () => commands.execute(command, { id: panel.id });
    this.stored = course.status.bookmarks[panel.context.path];
    this.unfolding = new Unfolding(panel.content, this);
    this.buttons = {
      resume: button("Resume", run("tdtutor:resume")),
      reset: button("Reset…", run("tdtutor:reset")),
      search: button("Search", run("tdtutor:search")),
    };
    this.buttons.resume.title = "Rerun the cells up to where you were, past the planned errors";
    this.everything.type = "checkbox";
    this.everything.addEventListener("change", run("tdtutor:show-everything"));
    this.message.role = "status";
    const { resume, reset, search } = this.buttons;
    this.bar.node.append(this.message, search, resume, this.switch, reset);

    course.changed.connect(() => this.draw(), panel);
    panel.model?.cells.changed.connect(() => queueMicrotask(() => this.draw()), panel);
    panel.model?.metadataChanged.connect(() => this.draw(), panel);
    NotebookActions.executionScheduled.connect((_, { notebook }) => {
      if (notebook === panel.content && this.resuming === "stopped") this.resuming = "";
    }, panel);
    NotebookActions.executed.connect((_, { notebook, cell }) => {
      // A cell that the kernel skipped after an error has no count.
      if (notebook === panel.content && isCode(cell) && cell.model.executionCount) this.onRun(cell);
    }, panel);
    panel.sessionContext.kernelChanged.connect(() => this.onKernelLost(), panel);
    panel.sessionContext.statusChanged.connect((_, status) => {
      if (["restarting", "autorestarting", "dead"].includes(status)) this.onKernelLost();
    }, panel);
    this.draw();
  }

  get bookmark(): Bookmark {
    const copy = copyOf(this.panel);
    if (this.stored?.copy === copy) return this.stored;
    const everything = this.panel.context.path.startsWith("backups/");
    return { copy, passed: [], answered: [], everything, place: "" };
  }

  get isLesson(): boolean {
    return this.course.status.notebooks[this.panel.context.path]?.isLesson ?? false;
  }

  remember(change: Partial<Bookmark>): void {
    this.stored = { ...this.bookmark, ...change };
    this.draw();
    if (!this.bar.isHidden) this.course.saveBookmark(this.panel.context.path, this.stored);
  }

  async resume(dialogs: ISessionContextDialogs): Promise<void> {
    const { content, sessionContext } = this.panel;
    const cells = content.widgets.slice(0, this.place() + 1).filter(isCode);
    if (!cells.length || this.resuming === "running") return;
    this.resuming = "running";
    this.draw();
    try {
      await sessionContext.ready;
      // As after a Hub has stopped an idle kernel. JupyterLab would ask which one to start.
      if (sessionContext.hasNoKernel) {
        await sessionContext.changeKernel({ name: content.model?.defaultKernelName || undefined });
      }
      // The kernel goes on after an error in a cell tagged `raises-exception`, and after no other.
      await NotebookActions.runCells(content, cells, sessionContext, dialogs);
      // That call returns at the first error, planned or not.
      await Promise.allSettled(cells.map((cell) => cell.outputArea.future?.done));
    } finally {
      this.resuming = "";
    }
    if (this.panel.isDisposed) return;
    const broken = cells.find(
      (cell) =>
        !hasTag(cell, "raises-exception") &&
        cell.model.outputs.toJSON().some((output) => output.output_type === "error"),
    );
    if (broken) this.resuming = "stopped";
    this.draw();
    await this.goTo(broken ? content.widgets.indexOf(broken) : this.place());
  }

  async goTo(index = this.place()): Promise<void> {
    if (index < 0) return;
    const notebook = this.panel.content;
    notebook.activeCellIndex = index;
    notebook.deselectAll();
    await notebook.scrollToItem(index, "start");
    if (this.panel.isVisible) notebook.activate();
  }

  /** The furthest shown cell that was run, in this sitting or an earlier one; or -1. */
  private place(): number {
    const { place } = this.bookmark;
    const ran = this.panel.content.widgets.map(
      (cell) =>
        this.unfolding.keyOf(cell) === place || (isCode(cell) && !!cell.model.executionCount),
    );
    return Math.min(ran.lastIndexOf(true), this.unfolding.lastShown);
  }

  private onRun(cell: CodeCell): void {
    const cells = this.panel.content.widgets;
    if (cell === cells.find(isCode)) this.isLive = true;
    const furthest = cells[Math.max(this.place(), cells.indexOf(cell))];
    if (furthest) this.remember({ place: this.unfolding.keyOf(furthest) });
  }

  private onKernelLost(): void {
    this.isLive = false;
    // ipywidgets marks its views after a restart, but not after a shutdown or a change of kernel.
    for (const cell of this.panel.content.widgets) {
      for (const controls of cell.node.querySelectorAll(".tdtutor-panel")) {
        controls.classList.add("jupyter-widgets-disconnected");
      }
    }
    this.draw();
  }

  private draw(): void {
    if (this.panel.isDisposed) return;
    this.unfolding.draw();
    this.updateOverviews();
    const known = this.course.status.notebooks[this.panel.context.path];
    const isGuide = this.panel.content.widgets.some((cell) =>
      hasTag(cell, "generated-field-guide"),
    );
    const isLesson = this.isLesson || this.unfolding.hasPauses;
    const shouldResume = isLesson && !this.isLive && this.place() >= 0;
    const { resume, reset, search } = this.buttons;

    const notices = [
      this.resuming === "running" && "Rerunning the cells up to where you were…",
      this.resuming === "stopped" && "Resume stopped at a cell that failed. Mend it, and resume.",
      !this.resuming && shouldResume && "Resume where you were.",
      known?.isOutdated && "The course has a newer version of this notebook.",
      isGuide && "Paste a message or a traceback into the search.",
    ].filter(Boolean);
    this.message.textContent = this.message.title = notices.join(" ");
    this.bar.toggleClass("tdtutor-has-notice", notices.length > 0);
    this.panel.toggleClass("tdtutor-guide-page", isGuide);
    search.hidden = !isGuide;
    resume.hidden = !isLesson;
    resume.disabled = this.place() < 0 || this.resuming === "running";
    resume.classList.toggle("jp-mod-accept", shouldResume);
    reset.hidden = !known;
    reset.textContent = known?.isOutdated ? "Update…" : "Reset…";
    this.switch.hidden = !this.unfolding.hasPauses;
    this.everything.checked = this.bookmark.everything;
    this.bar.setHidden(!isLesson && !notices.length);
  }

  /** Keep the output of `overview()` as current as the panel. */
  private updateOverviews(): void {
    const { overview } = this.course.status;
    const { model } = this.panel.context;
    for (const { outputs } of this.panel.content.widgets.filter(isCode).map((cell) => cell.model)) {
      for (let index = 0; overview && index < outputs.length; index++) {
        const { data } = outputs.get(index);
        const html = String(data["text/html"]);
        if (html.startsWith('<div class="tdtutor-overview">') && html !== overview) {
          const wasDirty = model.dirty;
          outputs.get(index).setData({ data: { ...data, "text/html": overview } });
          model.dirty = wasDirty;
        }
      }
    }
  }
}
