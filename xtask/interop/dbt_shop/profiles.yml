shop:
  target: lake
  outputs:
    lake:
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('SHOP_PORT') | int }}"
      user: modeller
      password: "{{ env_var('DBT_ENV_SECRET_TOKEN') }}"
      dbname: lake
      schema: analytics
      threads: 4
