/** The tdtutor course in JupyterLab. The server extension decides; this draws and relays. */

import {
  ILabShell,
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { ICommandPalette, ISessionContextDialogs } from "@jupyterlab/apputils";
import { PageConfig, URLExt } from "@jupyterlab/coreutils";
import { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { Course, complain } from "./course";
import { GuideSearch } from "./guide";
import { addBar, Lesson } from "./lesson";
import { CoursePanel } from "./panel";
import { announceUpdates, followReplacements, reset } from "./replacing";
import { addRoom } from "./room";
import { saveWhatRuns } from "./saving";
import { bringTogglesIntoView, openLinksInPanels } from "./toggles";

type Args = Readonly<Record<string, unknown>>;

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  dialogs: ISessionContextDialogs,
  lab: ILabShell | null,
  restorer: ILayoutRestorer | null,
  palette: ICommandPalette | null,
): void {
  if (PageConfig.getOption("tdtutorWorkspace") !== "true") return;
  const { commands, shell } = app;
  const course = new Course(app.serviceManager.serverSettings);
  // Notebook 7 has no `lab`. It shows one document to a page, and opens another in a browser tab.
  const open = (path: unknown) =>
    lab
      ? commands.execute("filebrowser:open-path", { path: String(path), dontShowBrowser: true })
      : window.open(URLExt.join(PageConfig.getBaseUrl(), "tree", URLExt.encodeParts(String(path))));

  const panel = new CoursePanel(course, commands);
  shell.add(panel, "left", { rank: 0 });
  restorer?.add(panel, panel.id);
  void Promise.all([lab?.restored, app.restored, course.ready]).then(([layout]) => {
    if (layout && (course.status.isNew || layout.fresh)) shell.activateById(panel.id);
  });
  shell.currentChanged?.connect((_, { newValue }) => {
    panel.markCurrent(newValue instanceof NotebookPanel ? newValue.context.path : "");
  });

  const lessons = new WeakMap<object, Promise<Lesson>>();
  notebooks.widgetAdded.connect((_, notebook) => {
    const bar = addBar(notebook, course);
    const attach = () => {
      followReplacements(notebook, course, open);
      saveWhatRuns(notebook, course);
      bringTogglesIntoView(notebook);
      openLinksInPanels(notebook, open);
      return new Lesson(notebook, bar, course, commands);
    };
    lessons.set(notebook, Promise.all([notebook.context.ready, course.ready]).then(attach));
  });

  const addCommand = (id: string, label: string, run: (args: Args) => unknown, listed = true) => {
    commands.addCommand(`tdtutor:${id}`, {
      label,
      describedBy: { args: null },
      execute: async (args) => {
        try {
          await run(args);
        } catch (error) {
          complain(`${label} failed.`)(error as Error);
        }
      },
    });
    if (listed) palette?.addItem({ command: `tdtutor:${id}`, category: "Course" });
  };
  const addLessonCommand = (id: string, label: string, run: (lesson: Lesson) => unknown) =>
    addCommand(id, label, async (args) => {
      const notebook = notebooks.find(({ id }) => id === (args.id ?? shell.currentWidget?.id));
      const lesson = notebook && (await lessons.get(notebook));
      if (!lesson) throw new Error("Open a lesson first.");
      await run(lesson);
    });

  addLessonCommand("resume", "Resume Lesson", (lesson) => lesson.resume(dialogs));
  addLessonCommand("reset", "Reset or Update Lesson", (lesson) => reset(lesson.panel, course));
  addLessonCommand("show-everything", "Show Everything in Lesson", (lesson) =>
    lesson.remember({ everything: !lesson.bookmark.everything }),
  );
  addCommand("show-panel", "Show Course Panel", () => {
    shell.activateById(panel.id);
    panel.focus();
  });
  addCommand("new-drill", "New Drill", async () => {
    await open((await course.post<{ path: string }>("drill", {})).path);
  });
  addRoom(course, addCommand, open);
  const guide = new GuideSearch(course, commands);
  addCommand("search", "Search Field Guide", () => {
    if (!guide.isAttached) shell.add(guide, lab ? "main" : "right");
    shell.activateById(guide.id);
  });
  const choosePath = async ({ value }: Args) => {
    await course.post("path", { title: value });
    await course.refresh();
  };
  const continueIn = async ({ path }: Args) => {
    const notebook = await open(path);
    if (!lab) return;
    await notebook?.revealed;
    await (await lessons.get(notebook))?.goTo();
  };
  const update = async () => {
    await course.post("update", {});
    await course.refresh();
  };
  addCommand("update", "Update the Course", update, false);
  announceUpdates(course, () => commands.execute("tdtutor:update"));
  addCommand("open", "Open", ({ path }) => open(path), false);
  addCommand("continue", "Continue", continueIn, false);
  addCommand("choose-path", "Choose Path", choosePath, false);
  // JupyterLab's own search would turn the guide's table into raw Markdown.
  const selector = ".jp-NotebookPanel.tdtutor-guide-page .jp-Notebook";
  commands.addKeyBinding({ command: "tdtutor:search", keys: ["Accel F"], selector });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "tdtutor:course",
  description: "The course panel, lessons that unfold, resume, reset and the field guide.",
  autoStart: true,
  requires: [INotebookTracker, ISessionContextDialogs],
  optional: [ILabShell, ILayoutRestorer, ICommandPalette],
  activate,
};

export default plugin;
