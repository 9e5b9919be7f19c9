# build.py copies this directory beside the pages, and writes their list and the sidebar to contents.yml.
project:
  type: website

metadata-files: [contents.yml]

website:
  title: The annotated Transformer
  page-navigation: true
  search:
    location: sidebar
    type: overlay
  sidebar:
    style: docked
    collapse-level: 2

lang: en-GB

format:
  html:
    # Lists and heading anchors as GitHub reads them.
    from: markdown+gfm_auto_identifiers+lists_without_preceding_blankline-citations
    # The browser typesets MathML itself, so there is no script to fetch.
    html-math-method: mathml
    filters: [math.lua]
    theme: [default, styles.scss]
    highlight-style: github
    toc: true
    tbl-colwidths: false
    grid:
      sidebar-width: 280px
      body-width: 900px
      margin-width: 200px
