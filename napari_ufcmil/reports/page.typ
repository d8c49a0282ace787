// A page of page.py. Its strings are shown as they are, and never read as markup.
#let data = json(bytes(sys.inputs.page))
#let ink(name) = if name == "white" { white } else if name == "black" { black } else { rgb(name) }
#set document(title: data.title)
// A sheet that is parted from the others still says whose it is.
#set page(paper: "a4", margin: (bottom: 16mm, rest: 12mm), footer: context {
  let (sheet, sheets) = (counter(page).get().first(), counter(page).final().first())
  if sheets > 1 {
    let title = data.title.clusters()
    text(size: 0.8em, title.slice(0, calc.min(title.len(), 90)).join() + h(1fr) + [Page #sheet of #sheets])
  }
})
#set text(font: "FiraGO", size: 9pt)
#set par(leading: 0.45em, spacing: 0.7em)
#set block(spacing: 0.7em)
// A long id has no space to break at. Scripts without spaces have their own rules for breaks.
#show regex("[!-\u{52f}]{30,}"): it => it.text.clusters().map(box).join()
#show regex("[\\d.]{1,9} [mµ]m"): box

#let shown(part) = if part.kind == "heading" {
  block(width: 100%, sticky: true, above: 1.3em, inset: (bottom: 3pt), stroke: (bottom: 0.5pt + gray), strong(part.text))
} else if part.kind == "lead" {
  if part.strong != "" { text(size: 2em, strong(part.strong)) + h(3mm) }
  text(size: 1.3em, part.text)
  parbreak()
} else if part.kind == "banner" {
  let (paper, pen) = part.colours.map(ink)
  block(width: 100%, fill: paper, radius: 1mm, inset: 2mm, text(fill: pen, strong(part.strong) + h(3mm) + part.text))
} else if part.kind == "warning" {
  block(width: 100%, fill: rgb("#fdf4d3"), stroke: (left: 1.5mm + rgb("#f0c53d")), inset: (x: 2mm, y: 1mm), part.text)
} else if part.kind == "table" {
  text(size: 0.9em, table(
    columns: (auto,) * (part.rows.first().len() - 1) + (1fr,),
    stroke: (x: none, y: 0.3pt + silver), inset: (x: 4pt, y: 3pt),
    table.header(..part.rows.first().map(strong)), ..part.rows.slice(1).flatten()))
} else if part.kind == "pictures" {
  grid(columns: (1fr,) * part.across, gutter: 2mm, align: center,
    ..part.rows.map(((file, caption)) => grid.cell(breakable: false, {
      image(bytes(json(bytes(sys.inputs.at(file)))), width: 100%, height: part.height_mm * 1mm, fit: "contain")
      text(size: 0.8em, caption)
    })))
} else {
  par(text(size: if part.kind == "fine" { 0.8em } else { 1em }, if part.strong != "" { strong(part.strong) + " " } + part.text))
}

#grid(columns: (1fr, auto), gutter: 4mm, align: horizon, text(size: 1.5em, strong(data.title)), data.corner)
#data.blocks.map(shown).join()
