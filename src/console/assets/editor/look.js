// How the editor looks. The page's style sheets do not reach it, but the theme's variables do.

import * as cm from "../vendor/codemirror.js";

const { tags } = cm;
const tint = (/** @type {string} */ name, /** @type {number} */ percent) =>
  `color-mix(in srgb, var(--${name}) ${percent}%, transparent)`;

const COLOURS = cm.HighlightStyle.define([
  { tag: [tags.keyword, tags.typeName, tags.propertyName], color: "var(--accent)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: [tags.number, tags.bool, tags.null], color: "var(--warn)" },
  { tag: tags.comment, color: "var(--muted)" },
]);

const THEME = cm.EditorView.theme({
  "&": { maxHeight: "70vh", borderRadius: "6px" },
  "&.cm-focused": { outline: "2px solid var(--accent)", outlineOffset: "1px" },
  ".cm-scroller": { font: "13px / 21px var(--mono)", fontVariantLigatures: "none" },
  ".cm-content": { minHeight: "210px", padding: "10px 0", caretColor: "var(--text)" },
  ".cm-gutters": { border: "0", background: "none", color: "var(--muted)", fontSize: "11px" },
  ".cm-lineNumbers .cm-gutterElement": { minWidth: "32px", paddingRight: "6px" },
  "&.cm-focused .cm-matchingBracket": { background: tint("accent", 22) },
  "mark, mark *": { color: "var(--bad)" },
  mark: {
    borderRadius: "2px",
    background: tint("bad", 14),
    textDecoration: "underline wavy",
    textDecorationSkipInk: "none",
    textUnderlineOffset: "3px",
  },
  ".cm-tooltip": {
    overflow: "hidden",
    border: "1px solid var(--border)",
    borderRadius: "6px",
    background: "var(--surface)",
    boxShadow: "0 4px 14px rgb(0 0 0 / 14%)",
  },
  ".cm-tooltip.cm-tooltip-autocomplete > ul": { font: "12px var(--mono)", maxHeight: "14em" },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li": { padding: "4px 10px" },
  ".cm-tooltip-autocomplete ul li[aria-selected]": {
    background: tint("accent", 18),
    color: "var(--text)",
  },
  ".cm-completionMatchedText": { textDecoration: "none", fontWeight: "700" },
  ".cm-completionDetail": { marginLeft: "1em", color: "var(--muted)", font: "11px var(--sans)" },
});

export const LOOK = [
  THEME,
  cm.syntaxHighlighting(COLOURS),
  cm.lineNumbers(),
  cm.bracketMatching(),
  cm.EditorView.lineWrapping,
];
