# SFOT paper, Table 2: WMT16 English to German.
extends: sfot_wmt16
title: WMT16 En→De, GNMT

data: {source: en, target: de}

paper:
  tables:
    Table 2:
      mle: {valid: {bleu: 24.3}, test: {bleu: 26.5}}
      scheduled_sampling: {valid: {bleu: 24.3}, test: {bleu: 26.5}}
      raml: {valid: {bleu: 24.5}, test: {bleu: 26.7}}
      mixer: {valid: {bleu: 24.4}, test: {bleu: 26.6}}
      spg: {valid: {bleu: 24.5}, test: {bleu: 26.7}}
      tfot: {valid: {bleu: 24.6}, test: {bleu: 26.8}}
      sfot-c: {valid: {bleu: 24.8}, test: {bleu: 27.0}}
