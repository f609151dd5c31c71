(defquery ^{:log-evidence -7.660808603698422} static
  (let [x (sample (normal -0.15730337078651688 (sqrt 1.6179775280898876)))]
    (observe (normal 0 (+ 1 (abs x))) 2.1)
    x))
