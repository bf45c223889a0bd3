/** The field guide's search. */

import { searchIcon } from "@jupyterlab/ui-components";
import type { CommandRegistry } from "@lumino/commands";
import { Debouncer } from "@lumino/polling";
import { Widget } from "@lumino/widgets";
import type { Course } from "./course";
import { element, runCommandsOf } from "./dom";

export class GuideSearch extends Widget {
  private readonly input = element("textarea", "");
  private readonly results = element("div", "tdtutor-results");

  constructor(
    private readonly course: Course,
    commands: CommandRegistry,
  ) {
    super();
    this.id = "tdtutor-guide";
    this.title.label = "Field guide";
    this.title.icon = searchIcon;
    this.title.closable = true;
    this.input.placeholder = "Paste a message or a whole traceback, or describe what you see";
    this.input.ariaLabel = "Search the field guide";
    this.input.spellcheck = false;
    this.input.rows = 4;
    this.results.ariaLive = "polite";
    this.node.append(element("h2", "", "Field guide"), this.input, this.results);
    runCommandsOf(this.results, commands);
    const debouncer = new Debouncer(() => this.search(), 200);
    this.input.addEventListener("input", () => void debouncer.invoke());
  }

  protected onActivateRequest(): void {
    this.input.focus();
    void this.search();
  }

  private async search(): Promise<void> {
    let text: string;
    // The debouncer drops what is typed while a search is under way.
    do {
      text = this.input.value;
      try {
        this.results.innerHTML = (
          await this.course.post<{ html: string }>("search", { text })
        ).html;
      } catch (error) {
        this.results.replaceChildren(element("p", "tdtutor-note", (error as Error).message));
      }
    } while (text !== this.input.value);
  }
}
