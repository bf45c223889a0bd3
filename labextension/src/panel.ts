/** The course panel in the sidebar. */

import { LabIcon } from "@jupyterlab/ui-components";
import type { CommandRegistry } from "@lumino/commands";
import { Widget } from "@lumino/widgets";
import type { Course } from "./course";
import { runCommandsOf } from "./dom";

export const courseIcon = new LabIcon({
  name: "tdtutor:course",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3" fill="#616161"
      d="M3 3h18v4.5H3zM3 9.75h11v4.5H3zM3 16.5h18V21H3zM16.5 9.75H21v4.5h-4.5z"/></svg>`,
});

export class CoursePanel extends Widget {
  private html = "";
  private current = "";

  constructor(
    private readonly course: Course,
    commands: CommandRegistry,
  ) {
    super();
    this.id = "tdtutor-course";
    this.title.icon = courseIcon;
    this.title.caption = "Course";
    this.node.setAttribute("role", "region");
    this.node.setAttribute("aria-label", "Course");
    runCommandsOf(this.node, commands);
    course.changed.connect(this.draw, this);
    this.node.addEventListener("keydown", (event) => this.moveBetweenRows(event));
  }

  /** Highlight the row of the notebook that is in front. */
  markCurrent(path: string): void {
    this.current = path;
    for (const row of this.rows()) row.ariaCurrent = row.dataset.path === path ? "page" : null;
  }

  focus(): void {
    (this.node.querySelector<HTMLElement>(".tdtutor-onward") ?? this.rows()[0])?.focus();
  }

  private rows(): HTMLElement[] {
    return [...this.node.querySelectorAll<HTMLElement>("button.tdtutor-row")];
  }

  private moveBetweenRows(event: KeyboardEvent): void {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const rows = this.rows();
    const at = rows.indexOf(event.target as HTMLElement);
    if (step && at >= 0) {
      rows[at + step]?.focus();
      event.preventDefault();
    }
  }

  /** Replace the content, keeping the scroll position and the keyboard's focus. */
  private draw(): void {
    if (this.html === this.course.status.panel) return;
    const controls = () => [...this.node.querySelectorAll<HTMLElement>("[data-command]")];
    const scroller = () => this.node.querySelector(".tdtutor-scroller");
    const focused = controls().indexOf(document.activeElement as HTMLElement);
    const top = scroller()?.scrollTop;
    this.node.innerHTML = this.html = this.course.status.panel;
    scroller()?.scrollTo({ top });
    controls()[focused]?.focus({ preventScroll: true });
    this.markCurrent(this.current);
  }
}
