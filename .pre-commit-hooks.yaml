- id: ppc-check
  name: ppc compile --check
  description: Fails, with a diff, if a model no longer compiles to the NAME.opt.clj beside it.
  entry: ppc compile --check
  language: python
  files: \.clj$
