// Markdown to DOM nodes. Text only ever enters the page as text nodes, so none of it can become
// markup. Images are shown as links, because loading one would be a request to the outside.

const MAX_DEPTH = 12;

const FENCE = /^ {0,3}(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) (.*)$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})([-*+]|\d{1,9}[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;

// Spans are bounded, so that a run of unclosed markers costs linear time.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,500}?)\k<ticks>/,
    /!?\[(?<label>[^[\]]{1,500})\]\((?<url>https?:\/\/[^\s()]{1,2000})\)/,
    /\*\*(?<strong>\S.{0,500}?)(?<=\S)\*\*(?!\*)/,
    /~~(?<del>\S.{0,500}?)~~/,
    /(?<![\p{L}\p{N}])(?<mark>[*_])(?<em>[^\s*_].{0,500}?)(?<=\S)\k<mark>(?![\p{L}\p{N}])/,
  ].map((part) => part.source).join("|"),
  "gu",
);

function element(tag, children = []) {
  const node = document.createElement(tag);
  for (const child of children) node.append(child);
  return node;
}

function span({ escaped, code, label, url, strong, del, em }, depth) {
  if (escaped) return escaped;
  if (code) return element("code", [code]);
  if (url) {
    const link = element("a", [label]);
    return Object.assign(link, { href: url, title: url, target: "_blank", rel: "noreferrer" });
  }
  return element(strong ? "strong" : del ? "del" : "em", inline(strong ?? del ?? em, depth + 1));
}

function inline(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.push(text.slice(end, match.index), span(match.groups, depth));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

class BlockReader {
  constructor(lines, depth) {
    this.lines = lines;
    this.depth = depth;
    this.at = 0;
  }

  get line() {
    return this.lines[this.at];
  }

  takeWhile(belongs) {
    const first = this.at;
    while (this.at < this.lines.length && belongs(this.line)) this.at++;
    return this.lines.slice(first, this.at);
  }

  blocks() {
    if (this.depth > MAX_DEPTH) return [this.lines.join("\n")];
    const nodes = [];
    for (;;) {
      this.takeWhile((line) => !line.trim());
      if (this.at >= this.lines.length) return nodes;
      nodes.push((this.blockHere() ?? this.paragraph).call(this));
    }
  }

  /** The method that reads the block which starts here, unless it is a paragraph. */
  blockHere() {
    if (FENCE.test(this.line)) return this.code;
    if (HEADING.test(this.line)) return this.heading;
    if (RULE.test(this.line)) return this.rule;
    if (QUOTE.test(this.line)) return this.quote;
    if (ITEM.test(this.line)) return this.list;
    if (this.line.includes("|") && TABLE_RULE.test(this.lines[this.at + 1] ?? "")) return this.table;
    return null;
  }

  nested(tag, lines) {
    return element(tag, new BlockReader(lines, this.depth + 1).blocks());
  }

  paragraph() {
    return element("p", inline(this.takeWhile((line) => line.trim() && !this.blockHere()).join("\n")));
  }

  /** While a reply streams, its last block of code has no closing fence. */
  code() {
    const fence = FENCE.exec(this.lines[this.at++])[1];
    const lines = this.takeWhile((line) => !line.trimStart().startsWith(fence));
    this.at++;
    return element("pre", [element("code", [lines.join("\n")])]);
  }

  heading() {
    const [, hashes, text] = HEADING.exec(this.lines[this.at++]);
    return element(`h${hashes.length}`, inline(text));
  }

  rule() {
    this.at++;
    return element("hr");
  }

  quote() {
    const lines = this.takeWhile((line) => QUOTE.test(line));
    return this.nested("blockquote", lines.map((line) => line.replace(QUOTE, "")));
  }

  list() {
    const isNumbered = (match) => /\d/.test(match[2]);
    const first = ITEM.exec(this.line);
    const list = element(isNumbered(first) ? "ol" : "ul");
    if (isNumbered(first)) list.start = parseInt(first[2], 10);
    let item = first;
    while (item && isNumbered(item) === isNumbered(first)) {
      const opening = this.lines[this.at++].slice(item[0].length);
      const indent = (line) => line.search(/[^ ]|$/);
      const rest = this.takeWhile((line) => !line.trim() || indent(line) >= item[1].length + 2);
      const outdent = (line) => line.slice(Math.min(indent(line), item[0].length));
      list.append(this.nested("li", [opening, ...rest.map(outdent)]));
      item = ITEM.exec(this.line ?? "");
    }
    return list;
  }

  table() {
    const row = (line, tag) => {
      const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
      return element("tr", cells.map((cell) => element(tag, inline(cell.trim()))));
    };
    const head = row(this.line, "th");
    this.at += 2;
    const body = this.takeWhile((line) => line.includes("|")).map((line) => row(line, "td"));
    return element("table", [head, ...body]);
  }
}

/** Shows `text` in `container`. Blocks that have not changed stay, and so does a selection in them. */
export function renderMarkdown(container, text) {
  const blocks = new BlockReader(text.split(/\r?\n/), 0).blocks();
  let kept = 0;
  while (kept < blocks.length && container.children[kept]?.isEqualNode(blocks[kept])) kept++;
  while (container.children.length > kept) container.lastChild.remove();
  for (const block of blocks.slice(kept)) container.append(block);
}
