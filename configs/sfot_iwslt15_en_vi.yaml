# SFOT paper, Tables 1 and 4 and Figures 3 and 4: IWSLT15 English to Vietnamese.
extends: sfot_iwslt15
title: IWSLT15 En→Vi, attentional LSTM

data: {source: en, target: vi}

paper:
  tables:
    Table 1:
      mle: {valid: {bleu: 23.8}, test: {bleu: 26.1}}
      scheduled_sampling: {valid: {bleu: 23.9}, test: {bleu: 26.2}}
      raml: {valid: {bleu: 24.2}, test: {bleu: 26.6}}
      mixer: {valid: {bleu: 24.0}, test: {bleu: 26.3}}
      spg: {valid: {bleu: 24.3}, test: {bleu: 26.7}}
      tfot: {valid: {bleu: 24.5}, test: {bleu: 26.9}}
      sfot-c: {valid: {bleu: 24.9}, test: {bleu: 27.4}}
    Table 4:
      mle: {valid: {bleu: 23.8}, test: {bleu: 26.1}}
      tfot: {valid: {bleu: 24.5}, test: {bleu: 26.9}}
      tfot-c: {valid: {bleu: 24.8}, test: {bleu: 27.2}}
      sfot: {valid: {bleu: 24.8}, test: {bleu: 27.4}}
      sfot-c: {valid: {bleu: 24.9}, test: {bleu: 27.4}}
