# Li et al.: Improving Text Generation with Student-Forcing Optimal Transport, section 4 and
# appendix A. The criterions' defaults are its λ = 0.1 and β = 0.1.

notes:
  names: >-
    What the paper calls SFOT in Tables 1, 2 and 5 is sfot-c here, as in its Table 4.
  baselines: >-
    The paper gives no settings for IPOT or for scheduled sampling, RAML, MIXER and SPG. Those are
    our choices, and none was tuned.

methods: [mle, scheduled_sampling, raml, mixer, spg, tfot, sfot-c]

method_flags:
  scheduled_sampling: {ss-schedule: inverse_sigmoid}
  raml: {raml-temperature: 0.85}
  spg: {spg-drop: 0.4}

data: {references: tokenized}

train:
  sentence-avg: true
  clip-norm: 5
  log-interval: 100

paper:
  name: the SFOT paper

smoke:
  train:
    encoder-embed-dim: 32
    encoder-hidden-size: 32
    decoder-embed-dim: 32
    decoder-hidden-size: 32
    batch-size: 16
