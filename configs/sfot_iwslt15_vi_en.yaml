# SFOT paper, Tables 1 and 4: IWSLT15 Vietnamese to English.
extends: sfot_iwslt15
title: IWSLT15 Vi→En, attentional LSTM

notes:
  tfot: The paper's Tables 1 and 4 disagree on TFOT in this direction. Both are quoted as printed.

data: {source: vi, target: en}

paper:
  tables:
    Table 1:
      mle: {valid: {bleu: 21.8}, test: {bleu: 24.5}}
      scheduled_sampling: {valid: {bleu: 21.8}, test: {bleu: 24.6}}
      raml: {valid: {bleu: 22.0}, test: {bleu: 25.0}}
      mixer: {valid: {bleu: 21.9}, test: {bleu: 24.7}}
      spg: {valid: {bleu: 22.0}, test: {bleu: 25.1}}
      tfot: {valid: {bleu: 21.9}, test: {bleu: 25.5}}
      sfot-c: {valid: {bleu: 22.3}, test: {bleu: 25.8}}
    Table 4:
      mle: {valid: {bleu: 21.8}, test: {bleu: 24.5}}
      tfot: {valid: {bleu: 22.2}, test: {bleu: 25.1}}
      tfot-c: {valid: {bleu: 22.2}, test: {bleu: 25.4}}
      sfot: {valid: {bleu: 22.2}, test: {bleu: 25.6}}
      sfot-c: {valid: {bleu: 22.3}, test: {bleu: 25.8}}
