-- Typeset equations as MathML without Pandoc's annotation, whose TeX source Quarto would put in the search index.
function Math(equation)
  local html = pandoc.write(pandoc.Pandoc({ pandoc.Plain({ equation }) }), "html", { html_math_method = "mathml", wrap_text = "none" })
  return pandoc.RawInline("html", (html:gsub("<annotation.-</annotation>", ""):gsub("%s+$", "")))
end
