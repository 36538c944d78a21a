// The shapes that Chat's modules share. Only the type checker reads this file.

/** What __init__.py hands to the page. */
export interface Config {
  /** The server's address, with no slash at its end. */
  root: string;
  language: string;
  kiosk: boolean;
  takesDocuments: boolean;
  keepsQuestions: boolean;
  words: Record<string, string>;
  sliders: [name: string, label: string, min: number, max: number, step: number][];
  welcome: { heading: string; headingAlone: string; pictures: string[] };
  /** An empty conversation in its stored form. */
  defaults: object;
  katex: { js?: string; css?: string };
  mostBytes: number;
  mostPictures: number;
  mostPictureBytes: number;
  mostPixels: number;
}

/** The answer of the `model` route. */
export interface Model {
  name: string;
  context?: number | null;
  loading?: boolean;
  sees?: boolean;
  /** It generates no tokens, so it has no options. */
  picks?: boolean;
  /** What to offer for a touch. */
  questions: string[];
  thinks?: boolean;
  sampling: Record<string, number>;
  sight: string;
  snippets: string;
}

/** A conversation's options, as they were typed. */
export interface Setup {
  system: string;
  reply_format: { kind?: string; text?: string };
  tools: string;
  options: { sampling?: Record<string, number>; thinking?: boolean; [name: string]: unknown };
}

/** The stored form that chat/conversation.py reads. */
export interface Message {
  role: string;
  content: string | object[];
  model?: string;
  reasoning?: string;
  error?: string;
  stats?: object;
  picked?: boolean;
  verdict?: { declined: boolean; suggestions?: string[] };
}

export interface MessageNode {
  id: string;
  conversation: string;
  /** The node before this one, or "" for a first message. */
  parent: string;
  time: number;
  message: Message;
  /** 1 until the reply ends. It is a number because IndexedDB cannot index a boolean. */
  pending?: number;
  /** When this version was last picked from among the others. */
  chosen?: number;
  /** The server has taken the request. */
  started?: boolean;
  /** The user has pressed Stop. */
  stop?: boolean;
  /** What it takes to give the words back if the server refuses them. */
  sent?: { tab: string; ids: string[]; leaf?: string; typedIn: { key: string; value: unknown } | null } | null;
}

export interface App {
  config: Config;
  words: Config["words"];
  model: Model;
  /** Settles once the store is open and a conversation is shown. */
  ready: Promise<void>;
  /** Settles once a load that was just asked for has reached the server. */
  loadRequested?: Promise<unknown>;
  /** The messages that are shown, from the first to the last. */
  path(): MessageNode[];
  redraw(): void;
  setOnline(isOnline: boolean): void;
  server: ReturnType<typeof import("./server.js").serverCalls>;
  drafts: ReturnType<typeof import("./drafts.js").createDrafts>;
  notices: ReturnType<typeof import("./notices.js").createNotices>;
  store: ReturnType<typeof import("./store.js").createStore>;
  conversations: ReturnType<typeof import("./conversations.js").createConversations>;
  files: ReturnType<typeof import("./files.js").createFiles>;
  replies: ReturnType<typeof import("./replies.js").createReplies>;
  gauges: ReturnType<typeof import("./gauges.js").createGauges>;
  transcript: ReturnType<typeof import("./transcript.js").createTranscript>;
  composer: ReturnType<typeof import("./composer.js").createComposer>;
  panels: ReturnType<typeof import("./panels.js").createPanels>;
  list: ReturnType<typeof import("./list.js").createList>;
  options: ReturnType<typeof import("./options.js").createOptions>;
}

/** The kind of element that a selector such as "p.wb-note" makes. */
export type ElementFor<Selector extends string> = Selector extends `${infer Tag}.${string}`
  ? ElementFor<Tag>
  : Selector extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Selector]
    : HTMLElement;
