# SFOT paper, Table 2: WMT16 German to English.
extends: sfot_wmt16
title: WMT16 De→En, GNMT

data: {source: de, target: en}

paper:
  tables:
    Table 2:
      mle: {valid: {bleu: 29.0}, test: {bleu: 29.9}}
      scheduled_sampling: {valid: {bleu: 29.0}, test: {bleu: 29.9}}
      raml: {valid: {bleu: 29.1}, test: {bleu: 30.1}}
      mixer: {valid: {bleu: 29.0}, test: {bleu: 30.0}}
      spg: {valid: {bleu: 29.1}, test: {bleu: 30.1}}
      tfot: {valid: {bleu: 29.2}, test: {bleu: 30.1}}
      sfot-c: {valid: {bleu: 29.3}, test: {bleu: 30.3}}
